"""The data and the model.

A model is a list of arrays, in the order of Keras's `get_weights()`: a kernel, BatchNorm's scale,
shift, mean and variance, and the output layer's kernel and bias.
"""

from functools import cache

import numpy as np
from flwr.app import ArrayRecord
from scipy.special import softmax
from sklearn.datasets import load_digits

Data = tuple[np.ndarray, np.ndarray]
DIGITS = np.arange(10)
HIDDEN, BATCH, RATE, EPSILON = 32, 16, 0.2, 1e-3


@cache
def _by_digit(seed: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    pixels, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(seed)
    return pixels / 16, labels, [rng.permutation(np.flatnonzero(labels == d)) for d in DIGITS]


def server_data(seed: int, split: str) -> Data:
    """20 validation or 40 test images of each digit, which no node has."""
    pixels, labels, members = _by_digit(seed)
    part = {"validation": slice(20), "test": slice(20, 60)}[split]
    rows = np.concatenate([each[part] for each in members])
    return pixels[rows], labels[rows]


def node_data(seed: int, node: int, nodes: int) -> Data:
    """A node's uneven share of the other images."""
    pixels, labels, members = _by_digit(seed)
    bounds = np.random.default_rng(seed).dirichlet(np.ones(nodes), 10).cumsum(axis=1)[:, :-1]
    rows = np.concatenate(
        [
            np.split(each[60:], (cuts * len(each[60:])).round().astype(int))[node]
            for each, cuts in zip(members, bounds, strict=True)
        ]
    )
    return pixels[rows], labels[rows]


def initial_model(seed: int) -> list[np.ndarray]:
    rng, ones, zeros = np.random.default_rng(seed), np.ones(HIDDEN), np.zeros(HIDDEN)
    first, last = rng.normal(0, 0.15, (64, HIDDEN)), rng.normal(0, 0.2, (HIDDEN, 10))
    return [first, ones, zeros, zeros, ones, last, np.zeros(10)]


def logits(model: list[np.ndarray], pixels: np.ndarray) -> np.ndarray:
    first, scale, shift, mean, variance, last, bias = model
    normal = (pixels @ first - mean) / np.sqrt(variance + EPSILON)
    return np.maximum(normal * scale + shift, 0) @ last + bias


def train(model: list[np.ndarray], data: Data, seed: int) -> list[np.ndarray]:
    """Three epochs of SGD on the cross-entropy."""
    (pixels, labels), rng = data, np.random.default_rng(seed)
    for _ in range(3):
        for batch in np.array_split(rng.permutation(len(labels)), max(1, len(labels) // BATCH)):
            model = _step(model, pixels[batch], labels[batch])
    return model


def _step(model: list[np.ndarray], pixels: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    first, scale, shift, mean, variance, last, bias = model
    sums = pixels @ first
    spread = np.sqrt(sums.var(axis=0) + EPSILON)
    normal = (sums - sums.mean(axis=0)) / spread
    hidden = np.maximum(normal * scale + shift, 0)
    error = (softmax(hidden @ last + bias, axis=1) - np.eye(10)[labels]) * RATE / len(labels)
    back = error @ last.T * (hidden > 0)
    through = (back - back.mean(axis=0) - normal * (back * normal).mean(axis=0)) * scale / spread
    return [
        first - pixels.T @ through,
        scale - (back * normal).sum(axis=0),
        shift - back.sum(axis=0),
        0.9 * mean + 0.1 * sums.mean(axis=0),
        0.9 * variance + 0.1 * sums.var(axis=0),
        last - hidden.T @ error,
        bias - error.sum(axis=0),
    ]


def predict(arrays: ArrayRecord, pixels: np.ndarray) -> np.ndarray:
    return logits(arrays.to_numpy_ndarrays(), pixels).argmax(axis=1)
