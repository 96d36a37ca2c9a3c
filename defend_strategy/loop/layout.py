"""Which arrays of a user's model are constants or BatchNorm statistics, whatever their names."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from defend_strategy.interface import SetupError
from defend_strategy.weights import Weights, is_variance

_PARAMETERS = ("weight", "bias", "kernel", "gamma", "beta")


@dataclass(frozen=True)
class Layout:
    """The roles of a model's arrays. Defences see a model without its constants."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """The name and shape of each array, in the user's order."""
    constants: Weights = field(default_factory=dict)
    """Arrays that arithmetic would spoil, such as an attention mask of -inf."""
    statistics: frozenset[str] = frozenset()
    """Means and variances whose names do not say so."""
    variances: frozenset[str] = frozenset()

    def fits(self, model: Weights) -> bool:
        """Whether `model` has the arrays that this layout describes."""
        return (
            bool(model)
            and self.shapes == _shapes(model)
            and all(
                model[name].tobytes() == array.tobytes() for name, array in self.constants.items()
            )
        )

    def without_constants(self, model: Weights) -> Weights:
        """The model as a defence sees it."""
        return {name: array for name, array in model.items() if name not in self.constants}

    def with_constants(self, model: Weights) -> Weights:
        """The model as its user knows it."""
        whole = model | self.constants
        return {name: whole[name] for name, _ in self.shapes} if self.shapes else whole


def find_layout(
    model: Weights, logits: Callable[[Weights], ArrayLike], statistics: Collection[str] = ()
) -> Layout:
    """Work out the layout of a model. `statistics` are those that the user has named."""
    if unknown := set(statistics) - model.keys():
        raise SetupError(f"statistics names {min(unknown)!r}, which is no array of the model")
    constants = {name: array for name, array in model.items() if _is_constant(array)}
    names = [name for name in model if name not in constants]
    variances, found = set(filter(is_variance, names)), set(statistics)
    for before, name, after in zip([None, *names], names, [*names[1:], None], strict=False):
        array = model[name]
        if name in variances or name.endswith(_PARAMETERS) or not _could_be_variance(array):
            continue
        # Every framework keeps a variance right after its mean.
        has_mean = before is not None and model[before].shape == array.shape
        # PyTorch follows both with a count of batches.
        counted = after is not None and model[after].shape == () and model[after].dtype.kind == "i"
        if (has_mean or name in found) and (counted or _is_under_root(name, model, logits)):
            variances.add(name)
            found |= {str(before), name} if has_mean else {name}
    return Layout(_shapes(model), constants, frozenset(found), frozenset(variances))


def _shapes(model: Weights) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return tuple((name, array.shape) for name, array in model.items())


def _is_constant(array: np.ndarray) -> bool:
    if array.dtype.kind != "f":
        return array.dtype.kind not in "biu"
    # Masks also use the lowest finite value, whose mean may round to -inf.
    return not (np.abs(array) < np.finfo(array.dtype).max).all()


def _could_be_variance(array: np.ndarray) -> bool:
    is_vector = array.dtype.kind == "f" and array.size in array.shape
    return bool(is_vector and array.any() and array.min() >= 0)


def _is_under_root(name: str, model: Weights, logits: Callable[[Weights], ArrayLike]) -> bool:
    """Whether the logits break down when the array is negative, and only then."""

    def breaks(array: np.ndarray) -> bool:
        try:
            with np.errstate(all="ignore"):
                return not np.isfinite(np.asarray(logits(model | {name: array}))).all()
        except (ValueError, ArithmeticError):  # scikit-learn refuses NaN where others pass it on
            return True

    large = 10 * (model[name] + 100)  # more than any epsilon that is added to a variance
    return breaks(-large) and not breaks(large)
