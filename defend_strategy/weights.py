"""Arithmetic on whole models. Nothing here changes its inputs."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

Weights = dict[str, np.ndarray]
T = TypeVar("T")

# Models are combined a block at a time, so that no copy of all updates is ever made.
BLOCK = 1 << 16
_SPAN = 8 * BLOCK


def is_variance(name: str) -> bool:
    """Whether an array holds BatchNorm variances, by the names that frameworks give them."""
    return name.endswith(("running_var", "moving_variance"))


def is_statistic(name: str, statistics: Collection[str] = ()) -> bool:
    """Whether an array holds BatchNorm statistics, which are measured and not trained.

    `statistics` lists those whose names do not say so; pass `Setup.statistics`.
    """
    return name in statistics or is_variance(name) or name.endswith(("running_mean", "moving_mean"))


def real(model: Weights) -> list[str]:
    """The names of the floating-point arrays."""
    return [name for name, array in model.items() if array.dtype.kind == "f"]


def trained(model: Weights, statistics: Collection[str] = ()) -> list[str]:
    """The names of the arrays that gradient descent changes. See `is_statistic`."""
    return [name for name in real(model) if not is_statistic(name, statistics)]


def map_blocks(
    models: Sequence[Weights], names: Sequence[str], work: Callable[[str, slice, np.ndarray], T]
) -> Iterator[T]:
    """Call `work(name, part, block)` on every block, and yield the results in a fixed order.

    A block is a private copy, with a row for each model, of a part of one flattened array.
    """
    flat = {name: [model[name].reshape(-1) for model in models] for name in names}
    spans = [(name, start) for name in names for start in range(0, flat[name][0].size, _SPAN)]

    def run(span: tuple[str, int]) -> list[T]:
        name, start = span
        stop = min(start + _SPAN, flat[name][0].size)
        parts = (slice(at, at + BLOCK) for at in range(start, stop, BLOCK))
        return [work(name, part, np.array([row[part] for row in flat[name]])) for part in parts]

    large = any(start for _, start in spans)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for results in (pool.map if large else map)(run, spans):
            yield from results


def combine(models: Sequence[Weights], rule: Callable[[np.ndarray], np.ndarray]) -> Weights:
    """Apply `rule`, which reduces the rows of a block to one, to every coordinate.

    Integer buffers, such as BatchNorm's counters, take the lower median and so stay integers.
    """
    result = {name: np.empty(array.shape, array.dtype) for name, array in models[0].items()}

    def work(name: str, part: slice, block: np.ndarray) -> None:
        exact = block.dtype.kind != "f"
        value = np.sort(block, axis=0)[(len(block) - 1) // 2] if exact else rule(block)
        result[name].reshape(-1)[part] = value

    list(map_blocks(models, list(result), work))
    return result


def mean(models: Sequence[Weights], shares: Sequence[float] | np.ndarray | None = None) -> Weights:
    """Equation 2: the sum of the models, each times its share. Shares are equal by default."""
    factors = np.full(len(models), 1 / len(models)) if shares is None else np.asarray(shares)
    return combine(models, lambda block: factors.astype(block.dtype) @ block)


def trimmed_mean(models: Sequence[Weights], cut: int) -> Weights:
    """Each coordinate's mean without its `cut` lowest and `cut` highest values."""

    def rule(block: np.ndarray) -> np.ndarray:
        block.sort(axis=0)
        middle = block[cut : len(block) - cut]
        return np.full(len(middle), 1 / len(middle), block.dtype) @ middle

    return combine(models, rule)


def step(model: Weights, updates: Sequence[Weights], shares: np.ndarray) -> Weights:
    """Move `model` towards each update by its share of the way."""
    moved = mean([*updates, model], [*shares, 1 - shares.sum()])
    # Shares that sum to more than one extrapolate, which can take a variance below zero.
    return {
        name: np.maximum(array, 0) if is_variance(name) else array for name, array in moved.items()
    }


def gram(model: Weights, updates: Sequence[Weights], names: Sequence[str]) -> np.ndarray:
    """The inner products, over the named arrays, of the updates' changes to `model`."""
    return _sum_over_changes(model, updates, names, lambda rows: np.dot(rows, rows.T))


def lengths(model: Weights, updates: Sequence[Weights], names: Sequence[str]) -> np.ndarray:
    """The length, over the named arrays, of each update's change to `model`."""
    return np.sqrt(_sum_over_changes(model, updates, names, lambda rows: np.vecdot(rows, rows)))


def _sum_over_changes(
    model: Weights,
    updates: Sequence[Weights],
    names: Sequence[str],
    products: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Add up the `products` of each block of the updates' changes, in float64 if they overflow."""

    def work(_name: str, _part: slice, block: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            block[1:] -= block[0]
            result = products(block[1:])
        if np.isfinite(result).all():
            return result
        return products(np.nan_to_num(block[1:]).astype(np.float64))

    return sum(map_blocks([model, *updates], names, work), products(np.zeros((len(updates), 0))))


def cosines(products: np.ndarray) -> np.ndarray:
    """Cosines from a matrix of inner products. A zero vector has cosine 0 with every vector."""
    norms = np.sqrt(np.diag(products))
    norms = np.where(norms > 0, norms, 1)
    return np.clip(products / norms / norms[:, None], -1, 1)
