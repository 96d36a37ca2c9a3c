"""From settings to labelled samples."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from defend_common.spelling import plain
from road_task.data import rscd, synthetic
from road_task.data.cache import MISSING
from road_task.data.checks import check_classes, check_every_class_in_every_split
from road_task.data.images import cached_images
from road_task.data.layout import find_images
from road_task.data.listing import TEST, TRAIN, VALIDATION, Listing, NoImages, choose_classes
from road_task.data.names import class_number
from road_task.data.samples import DataSet, Labelled, Samples
from road_task.data.settings import DataSettings
from road_task.data.splitting import complete_splits, draw, draw_by_content, leaks, name_identities
from road_task.errors import TaskError

__all__ = ["class_number", "list_labelled", "load", "load_labelled", "load_own"]

log = logging.getLogger("defend")
DECODE_ALL_UP_TO = 20_000
"""From more files than this, a subset is drawn by file name, so that the rest is never read."""


def load(settings: DataSettings, side: int, seed: int) -> DataSet:
    """The three splits that `settings` and `seed` give, with images of side x side pixels."""
    skipped: tuple[str, ...] = ()
    if settings.data is None:
        classes = choose_classes(synthetic.classes_of(settings.task), settings.classes)
        check_classes(classes)
        pool, splits = synthetic.pool(settings, classes, side)
        chosen = draw(classes, pool.labels, splits, pool.digests, settings, seed)
        parts = [pool.take(positions) for positions in chosen]
    else:
        listing = find_images(settings.data, settings.expected_classes)
        listing = listing.select(settings.task, settings.classes)
        _warn_of_unlisted(listing)
        listing.check_splits()
        classes = listing.classes
        check_classes(classes)
        by_name = len(listing) > DECODE_ALL_UP_TO and (settings.train_size or settings.test_size)
        parts, skipped = (_draw_by_name if by_name else _draw_by_content)(
            listing, settings, side, seed
        )
    train, validation, test = map(_in_content_order, parts)
    check_every_class_in_every_split(classes, [part.labels for part in parts], skipped)
    data = DataSet(classes, train, validation, test, None, None, settings.data is None, skipped)
    if settings.task is None:
        return data
    task = rscd.TASKS[settings.task]
    return replace(
        data,
        hazard=tuple(task.classes.index(name) for name in classes),
        flip=task.flip if set(task.flip) <= set(classes) else None,
    )


def load_labelled(
    path: Path, side: int, classes: Sequence[str] | None, task: str | None = None
) -> Labelled:
    """Every image at `path`, whatever split it lies in: a vehicle's or the server's own data.

    With `classes`, labels are positions in that list. A class may be absent from the data, but
    one that is not in the list is an error. RSCD's fine classes are merged into the `task`'s,
    which is implied where `classes` all belong to one task.
    """
    if classes is None:
        listing = find_images(path, rscd.TASKS[task].classes if task else ()).select(task)
    else:
        listing, unknown = list_labelled(path, classes, task)
        try:
            for name in unknown:
                class_number(name, classes)
        except TaskError as error:
            raise TaskError(f"{path} has a class that the server does not know. {error}") from None
        if not len(listing):
            raise TaskError(f"{path} has no images of the classes {', '.join(classes)}.")
    _warn_of_unlisted(listing)
    listing, samples = _decode(listing, side)
    return Labelled(listing.classes, _in_content_order(samples), listing.skipped)


def load_own(path: Path, side: int, classes: Sequence[str], task: str | None = None) -> Labelled:
    """As `load_labelled`, but other classes are set aside, and there may be no images at all."""
    table, nothing = np.empty((0, side, side, 3), np.uint8), np.empty(0, np.int64)
    empty = Samples(table, nothing, nothing, nothing.astype(np.uint64), nothing.astype(object))
    unknown: dict[str, int] = {}
    if not path.exists():
        return Labelled(tuple(classes), empty)
    try:
        listing, unknown = list_labelled(path, classes, task)
        listing, samples = _decode(listing, side)
    except NoImages as error:
        return Labelled(tuple(classes), empty, error.skipped, unknown)
    return Labelled(listing.classes, _in_content_order(samples), listing.skipped, unknown)


def list_labelled(
    path: Path, classes: Sequence[str], task: str | None = None
) -> tuple[Listing, dict[str, int]]:
    """The files of `classes`, labelled by position there, and the count of each other class."""
    listing, known = find_images(path, classes), set(map(plain, classes))
    if task is None:
        task = next((name for name, t in rscd.TASKS.items() if known <= set(t.classes)), None)
    targets = [
        rscd.TASKS[task].class_of(name) if task and name in rscd.CLASSES else name
        for name in listing.classes
    ]
    unknown: Counter[str] = Counter()
    for target, count in zip(targets, np.bincount(listing.labels).tolist(), strict=True):
        if target and plain(target) not in known:
            unknown[target] += count
    kept = [None if target in unknown else target for target in targets]
    return listing.regroup(classes, kept), dict(unknown)


def _decode(listing: Listing, side: int) -> tuple[Listing, Samples]:
    """The readable files and their samples, in the same order."""
    table, rows, problems = cached_images(listing.source, listing.names.tolist(), side)
    readable = rows != MISSING
    skipped = tuple(sorted([*listing.skipped, *problems]))
    if not readable.any():
        reason = f" {problems[0]}." if problems else ""
        raise NoImages(f"No image in {listing.source.root} is readable.{reason}", skipped)
    listing = replace(listing.take(readable), skipped=skipped)
    table, rows = np.asarray(table), rows[readable]
    return listing, Samples(
        table["pixels"], rows, listing.labels, table["digest"][rows], listing.names
    )


def _draw_by_content(
    listing: Listing, settings: DataSettings, side: int, seed: int
) -> tuple[list[Samples], tuple[str, ...]]:
    listing, samples = _decode(listing, side)
    chosen = draw_by_content(listing, samples.digests, settings, seed)
    return [samples.take(positions) for positions in chosen], listing.skipped


def _draw_by_name(
    listing: Listing, settings: DataSettings, side: int, seed: int
) -> tuple[list[Samples], tuple[str, ...]]:
    identities = name_identities(listing.names)
    splits = complete_splits(listing, identities, settings.validation_per_class, seed)
    while True:
        chosen = draw(listing.classes, listing.labels, splits, identities, settings, seed)
        drawn = np.concatenate(chosen)
        readable, samples = _decode(listing.take(drawn), side)
        names = set(readable.names)
        kept = drawn[[name in names for name in listing.names[drawn]]]
        unusable = np.union1d(np.setdiff1d(drawn, kept), kept[leaks(samples.digests, splits[kept])])
        if not len(unusable):
            parts = [samples.take(splits[kept] == split) for split in (TRAIN, VALIDATION, TEST)]
            return parts, readable.skipped
        # Draw again without them, so that the subset has its full size.
        splits[unusable] = -1
        listing = replace(listing, skipped=readable.skipped)


def _in_content_order(samples: Samples) -> Samples:
    if samples.names is not None:  # decides between copies of one image
        samples = samples.take(np.argsort(samples.names))
    return samples.take(np.lexsort((samples.labels, samples.digests)))


def _warn_of_unlisted(listing: Listing) -> None:
    if unlisted := listing.unlisted:
        log.warning("%d images have no row in a CSV file, such as %r", len(unlisted), unlisted[0])
