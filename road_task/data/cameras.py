"""Simulated cameras: the same images at night, or through a blurred lens."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageFilter

from road_task.data.samples import Samples, Table
from road_task.data.splitting import lottery

PLAIN, NIGHT, BLUR = CAMERAS = range(3)
NIGHT_BRIGHTNESS = 0.35
NIGHT_NOISE = 4.0
"""Standard deviation, of pixels from 0 to 255."""
BLUR_RADIUS = 1
_VERSION = 1  # Raise it with any change to the images, or caches will serve the old features.


def deal_cameras(count: int, night: float, blur: float, rng: np.random.Generator) -> np.ndarray:
    """`count` cameras in random order, of which these shares are `NIGHT` and `BLUR`."""
    place = (rng.permutation(count) + 0.5) / count
    return np.select([place <= night, place <= night + blur], [NIGHT, BLUR], PLAIN)


def through(images: Samples, cameras: np.ndarray) -> Samples:
    """Image `i` as `cameras[i]` sees it. An altered image has a content hash of its own."""
    if (cameras == PLAIN).all():
        return images
    digests = images.digests.copy()
    for camera in NIGHT, BLUR:
        digests[cameras == camera] = lottery(digests[cameras == camera], _VERSION, camera)
    table = _AlteredImages(images.table, images.rows, cameras, digests)
    return replace(images, table=table, rows=np.arange(len(images)), digests=digests)


@dataclass(frozen=True)
class _AlteredImages:
    """A table that alters its images as they are read, so that none is stored twice."""

    table: Table
    rows: np.ndarray
    cameras: np.ndarray
    seeds: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = np.array(self.table[self.rows[rows]])
        for image, camera, seed in zip(images, self.cameras[rows], self.seeds[rows], strict=True):
            if camera == NIGHT:
                noise = np.random.default_rng(seed).standard_normal(image.shape, np.float32)
                image[:] = (NIGHT_BRIGHTNESS * image + NIGHT_NOISE * noise).round().clip(0, 255)
            elif camera == BLUR:
                image[:] = Image.fromarray(image).filter(ImageFilter.GaussianBlur(BLUR_RADIUS))
        return images
