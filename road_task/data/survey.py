"""What a data set holds, for `defend data inspect`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from defend_common.spelling import plain
from road_task.data import rscd
from road_task.data.images import map_images, to_row
from road_task.data.layout import find_images
from road_task.data.listing import TEST, TRAIN, UNSPLIT, VALIDATION
from road_task.errors import TaskError

_SPLITS = {"train": TRAIN, "validation": VALIDATION, "test": TEST, "unsplit": UNSPLIT}


@dataclass(frozen=True)
class Survey:
    """Counts of images by class and split, and the problems among the files that were opened."""

    counts: dict[str, dict[str, int]]
    tasks: list[str]
    """The tasks for which the data has at least two classes."""
    found: int
    opened: int
    duplicates: int
    """Opened images whose pixels equal those of another."""
    skipped: list[str]


def survey(path: Path, task: str | None, most_opened: int | None) -> Survey:
    """List the images at `path`, and open all of them or an even sample. Caches nothing."""
    everything = find_images(path)
    listing = everything.select(task)
    listing = listing.take(np.argsort(listing.names))
    count = min(len(listing), most_opened or len(listing))
    opened = np.arange(count) * len(listing) // count
    results = list(
        map_images(
            listing.source, listing.names[opened].tolist(), lambda im: int(to_row(im, 1)["digest"])
        )
    )
    digests = [result for result in results if not isinstance(result, TaskError)]
    problems = [str(result) for result in results if isinstance(result, TaskError)]
    usable = np.ones(len(listing), bool)
    usable[opened] = [not isinstance(result, TaskError) for result in results]
    counts = {
        name: np.bincount(listing.labels[usable & members], minlength=len(listing.classes))
        for name, split in _SPLITS.items()
        if (members := listing.splits == split).any()
    }
    return Survey(
        counts={
            name: {split: int(column[label]) for split, column in counts.items()}
            for label, name in enumerate(listing.classes)
        },
        tasks=[
            name
            for name, each in rscd.TASKS.items()
            if len({each.class_of(plain(label)) for label in everything.classes} - {None}) > 1
        ],
        found=len(listing),
        opened=count,
        duplicates=len(digests) - len(set(digests)),
        skipped=sorted([*listing.skipped, *problems]),
    )
