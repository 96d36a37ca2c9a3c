"""A synthetic stand-in for RSCD. Its images do not depend on a run's seed."""

import math
import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from PIL import Image

from road_task.data import rscd, textures
from road_task.data.cache import cached_rows
from road_task.data.images import row_type, to_row
from road_task.data.listing import TEST, TRAIN, VALIDATION
from road_task.data.samples import Samples
from road_task.data.settings import DataSettings
from road_task.errors import TaskError

MAX_IMAGES = 1_000_000
_VERSION = 2  # Raise it with any change to the images, or caches will serve the old ones.
_BLOCK = 100


def classes_of(task: str | None) -> tuple[str, ...]:
    """The task's classes, or all of RSCD's."""
    return rscd.TASKS[task].classes if task else tuple(sorted(rscd.CLASSES))


def pool(settings: DataSettings, classes: Sequence[str], side: int) -> tuple[Samples, np.ndarray]:
    """Enough images to draw the splits from, and the split of each."""
    every = classes_of(settings.task)

    def per_class(size: int | None, usual: int, least: int) -> int:
        return math.ceil(size / len(classes)) if size else max(usual // len(every), least)

    counts = {
        TRAIN: per_class(settings.train_size, 6000, 400),
        VALIDATION: max(settings.validation_per_class, _BLOCK),
        TEST: per_class(settings.test_size, 2400, 200),
    }
    if sum(counts.values()) * len(classes) > MAX_IMAGES:
        raise TaskError(f"The synthetic data set is limited to {MAX_IMAGES:,} images.")
    # An image is (class, split, number), which is also its key in the cache.
    images = np.concatenate(
        [
            np.stack(np.broadcast_arrays(every.index(name), split, np.arange(count), 0), axis=1)
            for name in classes
            for split, count in counts.items()
        ]
    ).astype("<u4")

    def produce(positions: list[int]) -> Iterator[np.ndarray]:
        wanted = images[positions].tolist()
        for (label, split, block), members in groupby(wanted, lambda i: (*i[:2], i[2] // _BLOCK)):
            patches = _render_block(settings.task, every[label], split, block)
            for image in members:
                yield to_row(Image.fromarray(patches[image[2] % _BLOCK]), side)

    name = f"synthetic-{_VERSION}-{settings.task or 'all'}-{side}px"
    table, rows = cached_rows(name, row_type(side), images.view("V16").ravel().tolist(), produce)
    table = np.asarray(table)
    labels = np.repeat(np.arange(len(classes)), sum(counts.values()))
    return Samples(table["pixels"], rows, labels, table["digest"][rows]), images[:, 1]


def _render_block(task: str | None, name: str, split: int, block: int) -> np.ndarray:
    rng = np.random.default_rng([zlib.crc32(f"{task}/{name}".encode()), split, block])
    fine = [c for c in rscd.CLASSES if (rscd.TASKS[task].class_of(c) if task else c) == name]
    return textures.render(rng.choice(fine, _BLOCK).tolist(), rng)
