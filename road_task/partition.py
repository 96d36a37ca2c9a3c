"""Dealing the training samples out to clients.

Each function returns, for each client, the positions of its samples. `allowed` (clients x
classes) says which classes a client may hold. With `size`, a client draws that many samples with
replacement, from the mix that it was dealt.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from road_task.errors import TaskError

DRIVES_PER_CLIENT = 2
LOOKS_PER_CLASS = 8
LOOK_ALPHA = 0.1
"""Dirichlet parameter of a client's mix of looks: two of them make about 90% of a class."""


def dirichlet_partition(
    labels: np.ndarray,
    clients: int,
    alpha: float,
    seed: int,
    size: int | None = None,
    allowed: np.ndarray | None = None,
    looks: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Label skew that grows as `alpha` falls.

    Each class is shared out in proportions drawn from Dirichlet(`alpha`), so a client can be
    empty. With `looks` from `find_looks`, most of a client's part has one or two of them.
    """
    rng = np.random.default_rng([seed, 1])
    groups = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    shares = rng.dirichlet(np.full(clients, alpha), len(groups))
    if looks is not None:
        groups, shares = _split_by_look(groups, shares, looks, rng)
    classes = [labels[group[0]] for group in groups]
    may_hold = np.ones(shares.T.shape, bool) if allowed is None else allowed[:, classes]
    if size is None:
        pieces = [
            np.split(group, (np.cumsum(share)[:-1] * len(group)).round().astype(int))
            for group, share in zip(groups, shares, strict=True)
        ]
    else:
        # A tiny alpha can deal a client nothing at all in floats; it then gets an even mix.
        amounts = (shares.T * [len(group) for group in groups] + np.finfo(float).tiny) * may_hold
        counts = rng.multinomial(size, amounts / amounts.sum(axis=1, keepdims=True))
        pieces = [
            np.split(rng.choice(group, count.sum()), np.cumsum(count)[:-1])
            for group, count in zip(groups, counts.T, strict=True)
        ]
    return _only_allowed(
        [np.concatenate(own) for own in zip(*pieces, strict=True)], labels, allowed
    )


def owner_partition(
    owners: np.ndarray, labels: np.ndarray, seed: int, size: int | None, allowed: np.ndarray
) -> list[np.ndarray]:
    """Sample `i` belongs to client `owners[i]`."""
    ends = np.cumsum(np.bincount(owners, minlength=len(allowed)))
    owned = _only_allowed(np.split(np.argsort(owners, kind="stable"), ends[:-1]), labels, allowed)
    rng = np.random.default_rng([seed, 1])
    return [rng.choice(own, size) if size and len(own) else own for own in owned]


def drive_owners(minutes: np.ndarray, clients: int, seed: int) -> np.ndarray:
    """Each sample's client. The minutes, in time order, are cut into drives that are dealt out."""
    distinct, position = np.unique(minutes, return_inverse=True)
    drives = DRIVES_PER_CLIENT * clients
    if len(distinct) < drives:
        raise TaskError(
            f"The training images come from {len(distinct)} minutes of driving, and each client "
            f"needs {DRIVES_PER_CLIENT}. Use at most {len(distinct) // DRIVES_PER_CLIENT} "
            "--clients, or more images."
        )
    driver = np.random.default_rng([seed, 5]).permutation(drives) // DRIVES_PER_CLIENT
    return driver[position * drives // len(distinct)]


def find_looks(features: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Each sample's cluster within its class, by k-means."""
    from sklearn.cluster import KMeans

    looks = np.zeros(len(labels), np.int64)
    with threadpool_limits(1):  # sums over threads round differently from machine to machine
        for label in np.unique(labels):
            members = labels == label
            count = min(LOOKS_PER_CLASS, int(members.sum()))
            looks[members] = KMeans(count, random_state=seed).fit_predict(features[members])
    return looks


def _split_by_look(
    classes: list[np.ndarray], shares: np.ndarray, looks: np.ndarray, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """A group for each look of each class, and each client's share of it."""
    groups, weights = [], []
    for members, share in zip(classes, shares, strict=True):
        present = np.unique(looks[members])
        groups += [members[looks[members] == look] for look in present]
        weights.append(share * rng.dirichlet(np.full(len(present), LOOK_ALPHA), len(share)).T)
    stacked = np.concatenate(weights) + np.finfo(float).tiny
    return groups, stacked / stacked.sum(axis=1, keepdims=True)


def _only_allowed(
    owned: list[np.ndarray], labels: np.ndarray, allowed: np.ndarray | None
) -> list[np.ndarray]:
    if allowed is None:
        return owned
    return [own[may_hold[labels[own]]] for own, may_hold in zip(owned, allowed, strict=True)]
