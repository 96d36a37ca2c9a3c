"""Decoding image files, once each, into the cache."""

import hashlib
import io
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from road_task.data.cache import KEY_BYTES, cached_rows
from road_task.data.formats import FORMATS
from road_task.data.sources import Source
from road_task.errors import TaskError

MAX_PIXELS = 64_000_000
DIGEST_BYTES = 8
"""A row of an image cache begins with its content hash."""
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
T = TypeVar("T")


def read_image(source: Source, name: str) -> Image.Image:
    """An image as upright, 8-bit RGB. Raises `TaskError` with the reason if it is unreadable."""
    try:
        with source.open(name) as file:
            image: Image.Image = Image.open(io.BytesIO(file.read()), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise TaskError(_TOO_LARGE)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
            # Pillow's own conversion clips at 255, which would turn the image white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise TaskError("32-bit pixels have no agreed range; save it with 8 or 16 bits")
        elif image.mode == "P":
            image = image.convert("RGBA")
        return image.convert("RGB")
    except Image.DecompressionBombError:
        raise TaskError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise TaskError("not a JPEG, a PNG or another image that Pillow reads") from None
    except Exception as error:  # Decoders and zipfile raise many types for damaged files.
        raise TaskError(getattr(error, "strerror", None) or str(error)) from error


def resize(image: Image.Image, side: int) -> np.ndarray:
    """The whole image, squeezed to side x side x 3."""
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def map_images(
    source: Source, names: Sequence[str], use: Callable[[Image.Image], T]
) -> Iterator[T | TaskError]:
    """Yield `use(image)` for each file in order, or why it is unreadable. Uses every core."""

    def attempt(name: str) -> T | TaskError:
        try:
            return use(read_image(source, name))
        except TaskError as error:
            return TaskError(f"{name}: {error}")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(names), 256):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)
                results = list(pool.map(attempt, names[start : start + 256]))
            yield from results


def row_type(side: int) -> np.dtype:
    """A row of an image cache."""
    return np.dtype([("digest", "<u8"), ("pixels", "u1", (side, side, 3))])


def to_row(image: Image.Image, side: int) -> np.ndarray:
    """An image's resized pixels, with a hash of those before resizing."""
    content = hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
    return np.array(
        (int.from_bytes(content[:DIGEST_BYTES], "little"), resize(image, side)), row_type(side)
    )


def cache_key(text: str) -> bytes:
    """A key for `cached_rows`."""
    return hashlib.blake2b(os.fsencode(text), digest_size=KEY_BYTES).digest()


def cached_images(
    source: Source, names: Sequence[str], side: int
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The cache table, each file's row in it (`MISSING` if unreadable), and the reasons."""
    problems: list[str] = []

    def produce(positions: list[int]) -> Iterator[np.ndarray | None]:
        wanted = [names[at] for at in positions]
        for result in map_images(source, wanted, lambda image: to_row(image, side)):
            if isinstance(result, TaskError):
                problems.append(str(result))
                yield None
            else:
                yield result

    keys = [cache_key(source.stamp(name)) for name in names]
    # A table for each source keeps a small data set quick beside a huge one.
    table_name = f"images-1-{side}px-{cache_key(source.root).hex()[:16]}"
    return *cached_rows(table_name, row_type(side), keys, produce), problems
