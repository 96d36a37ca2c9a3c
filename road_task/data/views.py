"""The validation images in other light and focus, on which the defence tries a suspect again."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from road_task.data.samples import Samples

Alteration = Callable[[Image.Image], Image.Image]


def _exposed(factor: float) -> Alteration:
    return lambda image: ImageEnhance.Brightness(image).enhance(factor)


_ALTERATIONS: tuple[Alteration, ...] = (
    _exposed(0.25),
    _exposed(0.5),
    _exposed(1.6),
    lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
)


def views(images: Samples) -> list[Samples]:
    """`images` very dark, dark, bright and blurred. They keep their hashes, so cache none."""
    return [
        replace(images, table=_View(images, alter), rows=np.arange(len(images)))
        for alter in _ALTERATIONS
    ]


@dataclass(frozen=True)
class _View:
    images: Samples
    alter: Alteration

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        altered = (self.alter(Image.fromarray(image)) for image in self.images.read(rows))
        return np.stack([np.asarray(image) for image in altered])
