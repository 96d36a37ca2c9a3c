"""A user's labels and logits, in the one form that defences work with."""

import logging
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from defend_strategy.interface import Setup, SetupError
from defend_strategy.loop.layout import Layout, find_layout
from defend_strategy.weights import Weights, trained

log = logging.getLogger("flwr")
Logits = Callable[[Weights], ArrayLike]


class Classifier:
    """Stands between a user's functions and a defence. See `Defend` for the arguments."""

    def __init__(
        self,
        labels: ArrayLike,
        logits: Logits,
        classes: Iterable[object] | None,
        statistics: Collection[str],
        features: Callable[[Weights], np.ndarray] | None,
        train: Callable[[Weights, int], Weights] | None,
    ) -> None:
        self._labels, self._classes = number_labels(labels, classes)
        self._output, self._statistics = logits, statistics
        self._features, self._train = features, train
        self.layout = Layout()

    def setup(self, views: Iterable[Logits] = (), **knowledge: Any) -> Setup:
        """A `Setup` whose functions take and give models without their constants."""
        features, train = self._features, self._train

        def whole(model: Weights) -> Weights:
            return self.layout.with_constants(model)

        def by_class(output: Logits) -> Callable[[Weights], np.ndarray]:
            return lambda model: self._by_class(output(whole(model)))

        if features:
            knowledge["features"] = lambda model: features(whole(model))
        if train:
            knowledge["train"] = lambda model, seed: self.layout.without_constants(
                train(whole(model), seed)
            )
        return Setup(
            self._labels,
            by_class(self._output),
            self._classes,
            views=tuple(map(by_class, views)),
            **knowledge,
        )

    def inspect(self, model: Weights, untrained: bool) -> None:
        """Find the layout of a model. For an untrained one, also check the user's function."""
        if not model:
            raise SetupError("the model has no arrays")
        self.layout = find_layout(model, self._output, self._statistics)
        if not untrained:
            return
        first = np.asarray(self._output(model)).copy()
        if not np.isfinite(self._by_class(first)).all():
            raise SetupError("logits returned values that are not finite for the initial model")
        if _are_probabilities(first) and (first % 1).any():
            # A new model's logits may lie between 0 and 1 by chance, but not those of these two.
            names = trained(self.layout.without_constants(model), self.layout.statistics)
            moved = (model | {name: model[name] + by for name in names} for by in (-3, 3))
            if all(_are_probabilities(np.asarray(self._output(each))) for each in moved):
                raise SetupError(
                    "logits returned probabilities; leave out the final softmax or sigmoid"
                )
        if not np.allclose(first, np.asarray(self._output(model)), rtol=1e-2, atol=1e-3):
            log.warning(
                "logits gave two different results for one model, which blurs every verdict; "
                "turn off dropout and augmentation, and keep the samples in the order of the labels"
            )

    def _by_class(self, output: ArrayLike) -> np.ndarray:
        """The output with a column for each class. A single logit z becomes -z/2 and z/2."""
        samples, classes, logits = len(self._labels), len(self._classes), np.asarray(output)
        logits = logits.astype(np.result_type(logits, np.float32), copy=False)
        if classes == 2 and logits.shape in ((samples,), (samples, 1)):
            return np.column_stack([-logits, logits]) / 2
        if logits.shape != (samples, classes):
            raise SetupError(
                f"logits returned shape {logits.shape}, but the labels are {samples} samples of "
                f"{classes} classes; every class needs validation samples"
            )
        return logits


def number_labels(
    labels: ArrayLike, classes: Iterable[object] | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The class number of each sample, and the name of each class.

    Labels are either numbers from 0 or, as in scikit-learn, members of `classes`.
    """
    values = np.asarray(labels)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    members = [] if classes is None else np.asarray(list(classes)).tolist()
    if values.ndim != 1:
        raise SetupError(f"labels must hold one class for each sample, not shape {values.shape}")
    if members and set(values.tolist()) <= set(members):
        position = {member: at for at, member in enumerate(members)}
        numbers = np.array([position[value] for value in values.tolist()], np.int64)
    elif values.dtype.kind in "biuf" and ((values >= 0) & (values % 1 == 0)).all():
        numbers = values.astype(np.int64)
    else:
        raise SetupError(
            "labels must be class numbers counted from 0, or members of `classes`, which lists "
            "the classes in the order of the logits"
        )
    names = tuple(map(str, members or range(numbers.max(initial=0) + 1)))
    if len(set(names)) < max(2, len(names)) or numbers.max(initial=0) >= len(names):
        raise SetupError("labels must cover at least two classes, and classes must name each once")
    return numbers, names


def _are_probabilities(output: np.ndarray) -> bool:
    rows = output.reshape(len(output), -1)
    in_range = not ((rows < 0) | (rows > 1)).any()
    return in_range and (rows.shape[1] == 1 or not (np.abs(rows.sum(axis=1) - 1) > 1e-2).any())
