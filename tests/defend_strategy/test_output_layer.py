"""The output layer is found in every layout, by what it does to the logits."""

import numpy as np
import pytest
from scipy.special import log_softmax

from defend_strategy.interface import Setup, SetupError
from defend_strategy.neurons import OutputLayer, find_output_layer

X = np.random.default_rng(0).normal(size=(30, 3))


def zeros(**shapes):
    return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


def setup_of(logits, classes=3, **options):
    return Setup(np.arange(30) % classes, logits, tuple("abc"[:classes]), **options)


def two(z):
    return np.column_stack([-z, z]) / 2


def hidden(m):
    return np.maximum(X @ m["a"] + m["b"], 0)


SQUARE = zeros(a=(3, 3), b=3, c=(3, 3), d=3)
FORMS = {
    "square, PyTorch": (SQUARE, lambda m: hidden(m) @ m["c"].T + m["d"], 3, ("c", "d", 0)),
    "square, Keras": (SQUARE, lambda m: hidden(m) @ m["c"] + m["d"], 3, ("c", "d", 1)),
    "log-softmax": (
        SQUARE,
        lambda m: log_softmax(hidden(m) @ m["c"] + m["d"], axis=1),
        3,
        ("c", "d", 1),
    ),
    "all weights, then all biases": (
        zeros(a=(3, 3), c=(3, 3), b=3, d=3),
        lambda m: hidden(m) @ m["c"] + m["d"],
        3,
        ("c", "d", 1),
    ),
    "output layer first": (
        zeros(d=3, c=(3, 3), b=3, a=(3, 3)),
        lambda m: hidden(m) @ m["c"] + m["d"],
        3,
        ("c", "d", 1),
    ),
    "no bias": (zeros(a=(3, 3), c=(3, 3), b=3), lambda m: hidden(m) @ m["c"], 3, ("c", None, 1)),
    "square, two classes": (
        zeros(a=(3, 2), b=2, c=(2, 2), d=2),
        lambda m: hidden(m) @ m["c"] + m["d"],
        2,
        ("c", "d", 1),
    ),
    "one neuron as a row": (
        zeros(c=(1, 3), d=1),
        lambda m: two(X @ m["c"].T + m["d"]),
        2,
        ("c", "d", None),
    ),
    "one neuron after two hidden ones": (
        zeros(a=(3, 2), b=2, c=(2, 1), d=1),
        lambda m: two(hidden(m) @ m["c"] + m["d"]),
        2,
        ("c", "d", None),
    ),
    "one neuron as a vector": (
        zeros(c=3, d=()),
        lambda m: two(X @ m["c"] + m["d"]),
        2,
        ("c", "d", None),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_layer_is_found_and_its_rows_are_the_classes(form):
    model, logits, classes, expected = FORMS[form]
    layer = find_output_layer(model, setup_of(logits, classes))
    assert layer == OutputLayer(*expected)
    neurons = layer.neurons(model)
    assert len(neurons) == classes
    neurons[1] = 1
    changed = layer.with_neurons(model | {"b": np.ones_like(model.get("b", 0))}, neurons)
    assert changed["c"].dtype == np.float32
    assert (logits(changed)[np.abs(X.sum(axis=1)) < 0.9].argmax(axis=1) == 1).all()


def test_an_adapter_as_wide_as_the_classes_is_no_output_layer():
    rng = np.random.default_rng(1)
    inputs, head = rng.normal(size=(30, 8)), rng.normal(size=(8, 3))
    model = {"down": rng.normal(size=(3, 8)), "up": np.zeros((8, 3))}
    setup = setup_of(lambda m: (inputs + inputs @ m["down"].T @ m["up"].T) @ head)
    with pytest.raises(SetupError, match="no array is an output layer for 3 classes"):
        find_output_layer(model, setup)


def test_a_model_is_probed_only_once():
    calls = []
    setup = setup_of(lambda m: calls.append(1) or hidden(m) @ m["c"] + m["d"])
    first, probes = find_output_layer(SQUARE, setup), len(calls)
    assert find_output_layer(SQUARE, setup) == first
    assert len(calls) == probes > 0
