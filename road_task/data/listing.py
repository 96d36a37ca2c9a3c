"""Labelled image files, before any of them is decoded."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from defend_common.spelling import plain
from road_task.data import rscd
from road_task.data.names import class_number
from road_task.data.sources import Source
from road_task.errors import TaskError

UNSPLIT, TRAIN, VALIDATION, TEST, UNLABELLED = -1, 0, 1, 2, 3
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "vali", "valid", "validation", "vali_20k"), VALIDATION),
    **dict.fromkeys(("test", "testing", "test_50k"), TEST),
}
"""Names that mean a split even when they stand alone."""


class NoImages(TaskError):
    """There is no labelled, readable image to use."""

    def __init__(self, message: str, skipped: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.skipped = tuple(skipped)


@dataclass(frozen=True)
class Listing:
    """File `names[i]` of `source` has class `classes[labels[i]]` and lies in `splits[i]`."""

    source: Source
    classes: tuple[str, ...]
    names: np.ndarray
    labels: np.ndarray
    splits: np.ndarray
    minutes: np.ndarray
    """The minute of recording that an RSCD file name gives, or 0."""
    skipped: tuple[str, ...] = ()
    """Each file that is left out, with the reason."""
    unlisted: tuple[str, ...] = ()
    """Images that lie beside those of a CSV file, and have no row in it."""

    @classmethod
    def of(
        cls, source: Source, files: Iterable[tuple[str, str, int]], skipped: Iterable[str] = ()
    ) -> "Listing":
        """Collect (file, label, split). Spellings of one label become one class."""
        names, labels, splits = [list(column) for column in zip(*files, strict=True)] or [[]] * 3
        skipped = tuple(skipped)
        if not names:
            example = f" Skipped files: {len(skipped)}, such as {skipped[0]}." if skipped else ""
            raise NoImages(
                f"Found no labelled images in {source.root}. Put each class in its own folder, "
                f"keep RSCD's file names, or pass a CSV of files and labels.{example}",
                skipped,
            )
        written = sorted(unicodedata.normalize("NFC", label) for label in set(labels))
        spellings = {plain(label): label for label in written}
        order = {key: number for number, key in enumerate(sorted(spellings))}
        numbers = {label: order[plain(label)] for label in set(labels)}
        return cls(
            source,
            tuple(key if key in rscd.CLASSES else spellings[key].strip() for key in order),
            np.array(names, dtype=object),
            np.array([numbers[label] for label in labels], dtype=np.int64),
            np.array(splits, dtype=np.int8),
            np.array([rscd.minute_of(name) for name in names], dtype=np.uint64),
            skipped,
        )

    def __len__(self) -> int:
        return len(self.names)

    def take(self, positions: np.ndarray) -> "Listing":
        """Some of the files."""
        return replace(
            self,
            names=self.names[positions],
            labels=self.labels[positions],
            splits=self.splits[positions],
            minutes=self.minutes[positions],
        )

    def check_splits(self) -> None:
        """Refuse data of which only some is split, since the rest could belong anywhere."""
        loose = self.names[self.splits == UNSPLIT]
        if 0 < len(loose) < len(self):
            raise TaskError(
                f"{self.source.root} has train, validation or test folders, but {min(loose)} is "
                "in none of them. Move it into one, or out of the data set."
            )

    def regroup(self, classes: Sequence[str], targets: Sequence[str | None]) -> "Listing":
        """Move class `i` to the one that `targets[i]` names in `classes`, or drop it for None."""
        numbers = np.array([-1 if to is None else class_number(to, classes) for to in targets])
        labels = numbers[self.labels]
        return replace(self, classes=tuple(classes), labels=labels).take(labels >= 0)

    def select(self, task: str | None, wanted: Sequence[str] = ()) -> "Listing":
        """The files of a task, under its classes, and of these only the `wanted` ones."""
        targets: list[str | None] = list(self.classes)
        present = self.classes
        if task:
            targets = [rscd.TASKS[task].class_of(plain(name)) for name in self.classes]
            present = tuple(name for name in rscd.TASKS[task].classes if name in targets)
            foreign = [
                name
                for name, target in zip(self.classes, targets, strict=True)
                if target is None and name not in rscd.CLASSES
            ]
            if not present or (foreign and not wanted):
                raise TaskError(
                    f"The {task} task has the classes {', '.join(rscd.TASKS[task].classes)}, but "
                    f"{self.source.root} has {', '.join(foreign or self.classes)}. "
                    "Leave out --task, or choose among the task's classes with --classes."
                )
        kept = choose_classes(present, wanted)
        return self.regroup(kept, [target if target in kept else None for target in targets])


def choose_classes(present: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """The `wanted` classes, or all. Their order never depends on how a user lists them."""
    numbers = sorted({class_number(name, present) for name in wanted})
    return tuple(present[number] for number in numbers) or tuple(present)
