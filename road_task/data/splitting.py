"""Seeded splits and class-balanced subsets.

Images are known here by a 64-bit identity, never by position, so the order in which a file
system lists them has no effect.
"""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from road_task.data.images import cache_key
from road_task.data.listing import TEST, TRAIN, UNSPLIT, VALIDATION, Listing
from road_task.data.settings import DataSettings
from road_task.errors import TaskError

HELD_OUT_SHARE = 0.2


def lottery(identities: np.ndarray, seed: int, purpose: int) -> np.ndarray:
    """A seeded random number for each identity (SplitMix64), equal where identities are."""
    x = identities ^ np.random.SeedSequence([seed, purpose]).generate_state(1, np.uint64)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def complete_splits(
    listing: Listing, identities: np.ndarray, validation_per_class: int, seed: int
) -> np.ndarray:
    """Each image's split. One that the data lacks is taken from the training images.

    Frames of one minute look alike, so they move together, as do copies of one image.
    """
    splits = np.where(listing.splits == UNSPLIT, TRAIN, listing.splits)
    kin = np.where(listing.minutes > 0, listing.minutes, identities)
    groups = np.unique(lottery(kin, seed, 0), return_inverse=True)[1]
    sizes = np.bincount(listing.labels[splits == TRAIN], minlength=len(listing.classes))
    share = np.maximum(1, np.round(HELD_OUT_SHARE * sizes)).astype(np.int64)
    for split, quotas in (TEST, share), (VALIDATION, np.minimum(share, validation_per_class)):
        if not (splits == split).any():
            free = np.flatnonzero(splits == TRAIN)
            splits[free[_hold_out(listing.labels[free], groups[free], quotas)]] = split
    return splits


def _hold_out(labels: np.ndarray, groups: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Mark whole groups, lowest number first, until each class has its quota or no group fits."""
    pairs, counts = np.unique(groups * len(quotas) + labels, return_counts=True)
    contents: dict[int, list[tuple[int, int]]] = {}
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        contents.setdefault(pair // len(quotas), []).append((pair % len(quotas), count))
    room, taken = quotas.tolist(), set()

    def take(group: int) -> None:
        taken.add(group)
        for label, count in contents[group]:
            room[label] -= count

    for group, content in contents.items():
        if all(count <= room[label] for label, count in content):
            take(group)
            if not any(room):
                break
    # A class whose groups are all too large still needs images here.
    for label, quota in enumerate(quotas):
        candidates = np.unique(groups[labels == label]).tolist() if room[label] == quota else []
        if len(candidates) > 1:
            take(min(candidates, key=lambda group: sum(count for _, count in contents[group])))
    return np.isin(groups, list(taken))


def balanced_quotas(available: np.ndarray, size: int, what: str) -> np.ndarray:
    """Share `size` equally among classes; what a small class cannot fill goes to the others."""
    if not len(available) <= size <= available.sum():
        raise TaskError(
            f"--{what}-size is {size}, but must be between {len(available)} (one image a class) "
            f"and {available.sum()} (all {what} images)."
        )
    quotas = np.zeros_like(available)
    for done, label in enumerate(np.argsort(available, kind="stable")):
        quotas[label] = min(available[label], (size - quotas.sum()) // (len(available) - done))
    return quotas


def draw(
    classes: Sequence[str],
    labels: np.ndarray,
    splits: np.ndarray,
    identities: np.ndarray,
    settings: DataSettings,
    seed: int,
) -> list[np.ndarray]:
    """The positions of the training, validation and test images that the settings ask for."""
    order = np.lexsort((lottery(identities, seed, 1), labels))
    chosen = []
    for split, size, what in (
        (TRAIN, settings.train_size, "train"),
        (VALIDATION, None, "validation"),
        (TEST, settings.test_size, "test"),
    ):
        members = order[splits[order] == split]
        quotas = available = np.bincount(labels[members], minlength=len(classes))
        if split == VALIDATION:
            quotas = np.minimum(available, settings.validation_per_class)
        elif size:
            quotas = balanced_quotas(available, size, what)
        rank = np.arange(len(members)) - (np.cumsum(available) - available)[labels[members]]
        chosen.append(members[rank < quotas[labels[members]]])
    return chosen


def draw_by_content(
    listing: Listing, digests: np.ndarray, settings: DataSettings, seed: int
) -> list[np.ndarray]:
    """As `draw`, for files whose content is known, so that no image is in two splits."""
    splits = complete_splits(listing, digests, settings.validation_per_class, seed)
    splits[leaks(digests, splits)] = -1
    return draw(listing.classes, listing.labels, splits, digests, settings, seed)


def leaks(digests: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Mark each copy of an image that a later split also holds."""
    in_test = np.isin(digests, digests[splits == TEST])
    in_validation = np.isin(digests, digests[splits == VALIDATION])
    return (in_test & (splits != TEST)) | (in_validation & (splits == TRAIN))


def name_identities(names: Iterable[str]) -> np.ndarray:
    """An identity for each file that has not been opened."""
    stems = (os.path.splitext(name.rpartition("/")[2])[0].casefold() for name in names)
    return np.frombuffer(b"".join(cache_key(stem)[:8] for stem in stems), "<u8")
