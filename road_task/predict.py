"""Classifying image files with an exported model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from road_task.data.images import map_images, resize
from road_task.data.sources import Folder, Source, open_source
from road_task.errors import TaskError
from road_task.model_file import Forward

_PIXELS_IN_A_PASS = 8 * 224 * 224
_Groups = list[tuple[str, Source, list[str]]]


@dataclass(frozen=True)
class Prediction:
    """The probability of each class for one image file."""

    file: str
    probabilities: np.ndarray


def predict(forward: Forward, side: int, paths: Sequence[Path]) -> Iterator[Prediction | TaskError]:
    """A prediction, or why there is none, for each image in files, folders and archives."""
    return _predictions(forward, side, _list_images(paths))


def predict_files(
    forward: Forward, side: int, source: Source, names: list[str]
) -> Iterator[Prediction | TaskError]:
    """Like `predict`, for some files of one source, under their names there."""
    return _predictions(forward, side, [("", source, names)])


def _predictions(forward: Forward, side: int, groups: _Groups) -> Iterator[Prediction | TaskError]:
    size = max(1, _PIXELS_IN_A_PASS // side**2)
    for base, source, names in groups:
        results = zip(names, map_images(source, names, lambda i: resize(i, side)), strict=True)
        while batch := list(islice(results, size)):
            yield from (
                TaskError(os.path.join(base, str(problem)))
                for _, problem in batch
                if isinstance(problem, TaskError)
            )
            if readable := [(name, im) for name, im in batch if isinstance(im, np.ndarray)]:
                logits = forward(np.stack([image for _, image in readable])).astype(np.float64)
                odds = np.exp(logits - logits.max(axis=1, keepdims=True))
                for (name, _), row in zip(readable, odds, strict=True):
                    yield Prediction(os.path.join(base, name), row / row.sum())


def _list_images(paths: Sequence[Path]) -> _Groups:
    """Groups of files, each with the path that its names count from."""
    here = Folder(Path())
    groups: _Groups = []
    for path in paths:
        if path.is_file() and path.suffix.lower() != ".zip":
            if not groups or groups[-1][1] is not here:
                groups.append(("", here, []))
            groups[-1][2].append(str(path))
            continue
        source = open_source(path)
        names = ["/".join((*at, name)) for at, found in source.tree().items() for name in found]
        if not names:
            raise TaskError(f"Found no images in {path}.")
        groups.append((str(path), source, sorted(names)))
    return groups
