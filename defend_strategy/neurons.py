"""The output layer, and the neuron-wise analysis of its changes (equations 3 and 4)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from defend_strategy.interface import Round, Setup, SetupError
from defend_strategy.weights import Weights, trained

_TOLERANCE = 0.1
"""The share of a probe's expected effect that may be missed. Half precision needs some room."""
_probed: WeakKeyDictionary[Callable, dict[tuple, "OutputLayer | None"]] = WeakKeyDictionary()
"""What probing found, by logits function. Defences ask for the output layer in every round."""


@dataclass(frozen=True)
class OutputLayer:
    """Where a model keeps its output neurons."""

    weight: str
    bias: str | None
    axis: int | None
    """The axis of the weight that runs over the classes. None: one neuron serves two classes."""

    def neurons(self, model: Weights) -> np.ndarray:
        """A row for each class: the neuron's weights, then its bias (0 where it has none).

        A single neuron n is given as the two rows -n/2 and n/2, which predict the same.
        """
        rows = self._by_neuron(model[self.weight])
        bias = model[self.bias].reshape(-1) if self.bias else np.zeros(len(rows))
        neurons = np.column_stack([rows.reshape(len(rows), -1), bias]).astype(np.float64)
        return np.vstack([-neurons, neurons]) / 2 if self.axis is None else neurons

    def with_neurons(self, model: Weights, neurons: np.ndarray) -> Weights:
        """A copy of `model` whose output layer is `neurons`."""
        if self.axis is None:
            neurons = neurons[1:] - neurons[:1]
        weight = np.empty(model[self.weight].shape, model[self.weight].dtype)
        rows = self._by_neuron(weight)
        rows[...] = neurons[:, :-1].reshape(rows.shape)
        result = {**model, self.weight: weight}
        if self.bias:
            old = model[self.bias]
            result[self.bias] = neurons[:, -1].reshape(old.shape).astype(old.dtype)
        return result

    def changes(self, round_: Round) -> np.ndarray:
        """Line 11: how each client changed each neuron (clients x classes x parameters)."""
        return np.array([self.neurons(u) for u in round_.updates]) - self.neurons(round_.model)

    def _by_neuron(self, weight: np.ndarray) -> np.ndarray:
        return weight[None] if self.axis is None else np.moveaxis(weight, self.axis, 0)


def find_output_layer(model: Weights, setup: Setup) -> OutputLayer:
    """Find the layer whose neurons give the logits, or the one that `setup` names.

    Shapes cannot tell an output layer from an adapter or a hidden layer of the same width, nor
    the two axes of a square kernel apart. So the candidates are tried out on `setup.logits`, once.
    Raises `SetupError` if the model holds no output layer, as when only adapters are trained.
    """
    candidates, wanted = _candidates(model, setup), setup.output_layer
    if wanted and len(candidates) == 1 and _bias_is_certain(candidates[0], model, setup):
        return candidates[0]
    shapes = tuple((name, array.shape) for name, array in model.items())
    known, key = _probed.setdefault(setup.logits, {}), (tuple(candidates), shapes)
    if candidates and key not in known:
        known[key] = _probe(candidates, model, setup)
    if layer := known.get(key):
        return layer
    ending = ", ".join(f"{n} {model[n].shape}" for n in trained(model, setup.statistics)[-4:])
    raise SetupError(
        f"no array{f' named {wanted!r}' if wanted else ''} is an output layer for "
        f"{len(setup.classes)} classes; the model ends in {ending}"
    )


def _candidates(model: Weights, setup: Setup) -> list[OutputLayer]:
    """The layers whose shapes fit, last first, each with the bias that it most likely has."""
    classes, names, wanted = (
        len(setup.classes),
        trained(model, setup.statistics),
        setup.output_layer,
    )
    found = []
    for at, name in reversed(list(enumerate(names))):
        array = model[name]
        if wanted and wanted not in (name, name.rpartition(".")[0], name.rpartition("/")[0]):
            continue
        # PyTorch keeps the classes on the first axis; Keras and scikit-learn's MLP on the last.
        ends = (0, array.ndim - 1) if array.ndim > 1 else ()
        axes: list[int | None] = [axis for axis in ends if array.shape[axis] == classes]
        if classes == 2 and array.size in array.shape and not name.endswith("bias"):
            axes.append(None)
        for axis in axes:
            layer = OutputLayer(name, None, axis)
            # The bias has the matching name, comes next or, in scikit-learn's order, comes last.
            likely = [_bias_name(name), *names[at + 1 : at + 2], names[-1]]
            biases = [n for n in likely if n in model and _could_be_bias(n, layer, model, classes)]
            found.append(replace(layer, bias=next(iter(biases), None)))
    return sorted(found, key=lambda layer: model[layer.weight].ndim == 1)


def _bias_name(weight: str) -> str:
    return weight.replace("weight", "bias").replace("kernel", "bias")


def _bias_is_certain(layer: OutputLayer, model: Weights, setup: Setup) -> bool:
    rivals = (_could_be_bias(name, layer, model, len(setup.classes)) for name in model)
    return layer.bias == _bias_name(layer.weight) or not any(rivals)


def _could_be_bias(name: str, layer: OutputLayer, model: Weights, classes: int) -> bool:
    outputs = 1 if layer.axis is None else classes
    return name != layer.weight and model[name].size == max(model[name].shape, default=1) == outputs


def _probe(candidates: list[OutputLayer], model: Weights, setup: Setup) -> OutputLayer | None:
    """The candidate whose neurons, when moved on by one class, move the logits in the same way."""
    rng, names = np.random.default_rng(0), trained(model, setup.statistics)
    # An array of zeros, such as a new adapter's, would hide all that comes before it.
    zeros = (name for name in names if not model[name].any())
    model = model | {n: rng.normal(0, 0.05, model[n].shape).astype(model[n].dtype) for n in zeros}

    def logits(layer: OutputLayer, neurons: np.ndarray) -> np.ndarray:
        return _centred(_centred(setup.logits(layer.with_neurons(model, neurons)), 1), 0)

    responsive = False
    for layer in (replace(candidate, bias=None) for candidate in candidates):
        shape = layer.neurons(model).shape
        neurons = rng.normal(0, shape[1] ** -0.5, shape)
        before, after = logits(layer, neurons), logits(layer, np.roll(neurons, 1, axis=0))
        if _explains(np.roll(before, 1, axis=1) - before, after - before):
            return replace(layer, bias=_probe_bias(layer, model, setup))
        responsive |= not np.allclose(before, after, atol=1e-5)
    # Only the shapes are left where the user has named the layer, or the logits show nothing.
    if responsive and not setup.output_layer:
        return None
    matrices = [layer for layer in candidates if model[layer.weight].ndim > 1] or candidates
    if len(weights := sorted({layer.weight for layer in matrices})) > 1:
        raise SetupError(
            f"the output layer could be any of {', '.join(weights)}; name it with output_layer"
        )
    return matrices[0]


def _probe_bias(layer: OutputLayer, model: Weights, setup: Setup) -> str | None:
    """The array that is added to the logits, if there is one."""
    classes, before = len(setup.classes), setup.logits(model)
    shift = np.linspace(-1, 1, classes)
    for name in reversed(trained(model, setup.statistics)):
        if _could_be_bias(name, layer, model, classes):
            trial = replace(layer, bias=name)
            neurons = trial.neurons(model)
            neurons[:, -1] += shift
            change = _centred(setup.logits(trial.with_neurons(model, neurons)) - before, 1)
            if _explains(np.broadcast_to(shift, change.shape), change):
                return name
    return None


def _centred(logits: np.ndarray, axis: int) -> np.ndarray:
    return logits - logits.mean(axis, np.float64, keepdims=True)


def _explains(expected: np.ndarray, found: np.ndarray) -> bool:
    return bool(np.linalg.norm(found - expected) < _TOLERANCE * np.linalg.norm(expected))


def magnitudes(changes: np.ndarray) -> np.ndarray:
    """Equations 3 and 4: the length of each neuron's change, summed over the clients."""
    return np.linalg.norm(changes, axis=2).sum(axis=0)


def top_two(sizes: np.ndarray) -> tuple[int, int]:
    """Line 15: the two neurons that changed most, in class order."""
    first, second = sorted(np.argsort(-sizes, kind="stable")[:2])
    return int(first), int(second)


def pair_changes(changes: np.ndarray, pair: tuple[int, int]) -> np.ndarray:
    """Line 16: for each client, the changes of the two neurons as one vector."""
    return changes[:, sorted(pair)].reshape(len(changes), -1)


def plane(points: np.ndarray) -> list[dict[str, float]]:
    """Each point's first two principal components, `x` and `y`, for drawing the clusters."""
    centred = points - points.mean(axis=0)
    values, vectors = np.linalg.eigh(centred @ centred.T)
    places = np.pad(vectors * np.sqrt(np.abs(values)), ((0, 0), (1, 0)))
    return [{"x": float(row[-1]), "y": float(row[-2])} for row in places]
