"""Labelled samples, as views into a table that need not fit in memory."""

from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np


class Table(Protocol):
    """Rows that can be read by their numbers, such as an array."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Samples:
    """Sample `i` is `table[rows[i]]`, has class `labels[i]` and content hash `digests[i]`.

    A row of the table is an image (side x side x 3, uint8) or a feature vector (float32).
    """

    table: Table
    rows: np.ndarray
    labels: np.ndarray
    digests: np.ndarray
    names: np.ndarray | None = None
    """Each sample's file, from the root of its data set. Features and synthetic images lack it."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: np.ndarray | slice) -> "Samples":
        """Select samples without reading them."""
        names = None if self.names is None else self.names[positions]
        return Samples(
            self.table, self.rows[positions], self.labels[positions], self.digests[positions], names
        )

    def files(self) -> list[str]:
        """The file of each image."""
        if self.names is None:
            raise ValueError("these samples were not read from files")
        return list(self.names)

    def relabel(self, labels: np.ndarray) -> "Samples":
        """The same samples under other labels."""
        return replace(self, labels=labels)

    def read(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Copy samples into memory."""
        return np.asarray(self.table[self.rows[positions]])


@dataclass(frozen=True)
class DataSet:
    """Three disjoint splits over the same classes."""

    classes: tuple[str, ...]
    train: Samples
    validation: Samples
    test: Samples
    hazard: tuple[int, ...] | None = None
    """A rank for each class, larger for more dangerous ones, where the task has an order."""
    flip: tuple[str, str] | None = None
    """The task's usual attack as (source, target), if both classes are present."""
    synthetic: bool = False
    skipped: tuple[str, ...] = ()
    """Each unreadable file, with the reason."""


@dataclass(frozen=True)
class Labelled:
    """All the images of one folder, unsplit."""

    classes: tuple[str, ...]
    samples: Samples
    skipped: tuple[str, ...] = ()
    """Each unreadable file, with the reason."""
    unknown: dict[str, int] = field(default_factory=dict)
    """The number of files of each class that was set aside."""
