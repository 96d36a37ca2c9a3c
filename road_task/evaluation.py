"""Running exported models on labelled images: to measure them, and to find wrong labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from defend_common.progress import progress_bar
from defend_common.spelling import did_you_mean, plain
from road_task.data.listing import SPLIT_NAMES, TEST, Listing
from road_task.data.load import list_labelled
from road_task.data.names import class_number
from road_task.errors import TaskError
from road_task.model_file import Card, Forward
from road_task.predict import Prediction, predict_files
from road_task.scores import Difference, Scores, holm

log = logging.getLogger("defend")
Model = tuple[Card, Forward]
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Answers:
    """One model's answers on the readable images of a listing, in that listing's classes."""

    images: Listing
    probabilities: np.ndarray
    """A row for each image. It is 0 for a class that the model does not have."""
    known: np.ndarray
    """For each class, whether the model has it."""

    @property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1)

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.images.labels

    @property
    def scores(self) -> Scores:
        return Scores.of(self.images.labels, self.predicted, len(self.images.classes))

    @property
    def label_probabilities(self) -> np.ndarray:
        """How likely the model finds each image's label."""
        return self.probabilities[np.arange(len(self.images)), self.images.labels]

    def doubted(self, below: float) -> np.ndarray:
        """Misread images whose label is less likely than `below`, the least likely first."""
        order = np.argsort(self.label_probabilities, kind="stable")
        return order[((self.label_probabilities < below) & ~self.right)[order]]


@dataclass(frozen=True)
class Change:
    """A difference between two models, on all images or on those of one class."""

    difference: Difference
    p_value: float
    """For a class, adjusted for the number of classes."""

    @property
    def significant(self) -> bool:
        return self.p_value < SIGNIFICANCE


def answers_of(models: Sequence[Model], path: Path, split: str | None) -> list[Answers]:
    """Each model's answers on the same images. Classes match by name.

    Without a `split`, these are the test images where `path` has a test split, and else all.
    """
    classes = list({plain(name): name for card, _ in models for name in card.classes}.values())
    listing = _choose(path, classes, split)
    listing = listing.take(np.argsort(listing.names))
    found: list[dict[str, np.ndarray]] = []
    with progress_bar("Reading", len(models) * len(listing), "image") as advance:
        for card, forward in models:
            found.append({})
            for result in predict_files(forward, card.side, listing.source, list(listing.names)):
                if isinstance(result, Prediction):
                    found[-1][result.file] = result.probabilities
                elif len(found) == 1:
                    log.warning("Skipped %s", result)
                advance(1)
    listing = listing.take(np.array([all(n in rows for rows in found) for n in listing.names]))
    if not len(listing):
        raise TaskError(f"No image in {path} is readable.")
    answers = []
    for (card, _), rows in zip(models, found, strict=True):
        columns = [class_number(name, classes) for name in card.classes]
        probabilities = np.zeros((len(listing), len(classes)))
        probabilities[:, columns] = [rows[name] for name in listing.names]
        if not np.isfinite(probabilities).all():
            raise TaskError(f"the model {card.model_sha256[:12]} gives outputs that are not finite")
        answers.append(Answers(listing, probabilities, np.isin(range(len(classes)), columns)))
    return answers


def compare(old: Answers, new: Answers) -> tuple[Change, dict[str, Change]]:
    """The change in accuracy and in each recall, on the images of classes that both models have."""
    labels, classes = old.images.labels, old.images.classes
    shared = (old.known & new.known)[labels]
    numbers = np.unique(labels[shared]).tolist()
    overall = Difference.of(old.right[shared], new.right[shared])
    each = [Difference.of(old.right[labels == n], new.right[labels == n]) for n in numbers]
    changes = map(Change, each, holm([difference.p_value for difference in each]))
    by_class = {classes[number]: change for number, change in zip(numbers, changes, strict=True)}
    return Change(overall, overall.p_value), by_class


def _choose(path: Path, classes: Sequence[str], split: str | None) -> Listing:
    listing, unknown = list_labelled(path, classes)
    if not len(listing):
        raise TaskError(
            f"{path} has none of the classes {', '.join(classes)}"
            + (f"; it has {', '.join(unknown)}." if unknown else ".")
        )
    for name, count in unknown.items():
        hint = did_you_mean(name, classes)
        log.warning("Left out %d images of %r, a class that no model has%s", count, name, hint)
    for problem in listing.skipped:
        log.warning("Skipped %s", problem)
    if split == "all" or (split is None and TEST not in listing.splits):
        return listing
    chosen = listing.take(listing.splits == SPLIT_NAMES[split or "test"])
    if not len(chosen):
        raise TaskError(f"{path} has no {split} split; leave out --split.")
    if split is None and len(chosen) < len(listing):
        log.info("Using the test split, %d of %d images; see --split", len(chosen), len(listing))
    return chosen
