"""What a data set holds, for `defend data inspect`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from defend_common.spelling import plain
from road_task.data import rscd
from road_task.data.checks import check_classes, check_every_class_in_every_split
from road_task.data.formats import UNREADABLE, extension
from road_task.data.images import map_images, to_row
from road_task.data.layout import find_images
from road_task.data.listing import TEST, TRAIN, UNSPLIT, VALIDATION, Listing
from road_task.data.settings import DataSettings
from road_task.data.splitting import draw_by_content, name_identities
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
    unlisted: list[str]
    """Images that lie beside those of a CSV file, and have no row in it."""
    warnings: list[str]
    """Why training would refuse the data, with seed 0."""


def survey(
    path: Path, settings: DataSettings, most_opened: int | None, least_validation: int
) -> Survey:
    """List the images at `path`, and open all of them or an even sample. Caches nothing."""
    everything = find_images(path, settings.expected_classes)
    listing = everything.select(settings.task, settings.classes)
    listing = listing.take(np.argsort(listing.names))
    count = min(len(listing), most_opened or len(listing))
    doubtful = np.flatnonzero([extension(name) in UNREADABLE for name in listing.names])
    opened = np.union1d(np.arange(count) * len(listing) // count, doubtful)
    results = list(
        map_images(
            listing.source, listing.names[opened].tolist(), lambda im: int(to_row(im, 1)["digest"])
        )
    )
    digests = [result for result in results if not isinstance(result, TaskError)]
    problems = [str(result) for result in results if isinstance(result, TaskError)]
    skipped = sorted([*listing.skipped, *problems])
    usable, identities = np.ones(len(listing), bool), name_identities(listing.names).copy()
    usable[opened] = [not isinstance(result, TaskError) for result in results]
    identities[opened[usable[opened]]] = np.array(digests, np.uint64)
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
        opened=len(opened),
        duplicates=len(digests) - len(set(digests)),
        skipped=skipped,
        unlisted=list(listing.unlisted),
        warnings=_refusals(listing, usable, identities, settings, least_validation),
    )


def _refusals(
    listing: Listing, usable: np.ndarray, identities: np.ndarray, settings: DataSettings, least: int
) -> list[str]:
    reasons: list[str] = []

    @contextmanager
    def noted() -> Iterator[None]:
        try:
            yield
        except TaskError as error:
            reasons.append(str(error))

    with noted():
        listing.check_splits()
    with noted():
        check_classes(listing.classes)
    listing = listing.take(usable)
    labels = [
        listing.labels[at] for at in draw_by_content(listing, identities[usable], settings, 0)
    ]
    with noted():
        check_every_class_in_every_split(listing.classes, labels, ())
    counts = np.bincount(labels[VALIDATION], minlength=len(listing.classes))
    if short := [
        f"{c} has {n}" for c, n in zip(listing.classes, counts, strict=True) if 0 < n < least
    ]:
        reasons.append(
            f"The default defence needs {least} validation images of each class, but "
            f"{', '.join(short)}. Add images, or choose classes with --classes."
        )
    return reasons
