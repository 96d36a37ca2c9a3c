"""The data and the model. A model is scikit-learn's `coef_` and `intercept_`.

The data is Breast Cancer Wisconsin (Wolberg, Street and Mangasarian), which comes with
scikit-learn. Class 0 is malignant.
"""

from functools import cache

import numpy as np
from flwr.app import ArrayRecord
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import scale

Data = tuple[np.ndarray, np.ndarray]


@cache
def _by_class(seed: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    measures, labels = load_breast_cancer(return_X_y=True)
    rng = np.random.default_rng(seed)
    return scale(measures), labels, [rng.permutation(np.flatnonzero(labels == c)) for c in (0, 1)]


def server_data(seed: int, split: str) -> Data:
    """25 validation or 60 test samples of each class, which no node has."""
    measures, labels, members = _by_class(seed)
    part = {"validation": slice(25), "test": slice(25, 85)}[split]
    rows = np.concatenate([each[part] for each in members])
    return measures[rows], labels[rows]


def node_data(seed: int, node: int, nodes: int) -> Data:
    """A node's random share of the other samples."""
    measures, labels, members = _by_class(seed)
    rest = np.concatenate([each[85:] for each in members])
    rows = np.random.default_rng(seed).permutation(rest)[node::nodes]
    return measures[rows], labels[rows]


def initial_model() -> list[np.ndarray]:
    return [np.zeros((1, 30)), np.zeros(1)]


def _classifier(model: list[np.ndarray], seed: int = 0) -> SGDClassifier:
    classifier = SGDClassifier("log_loss", learning_rate="constant", eta0=0.02, random_state=seed)
    classifier.coef_, classifier.intercept_ = (array.copy() for array in model)
    classifier.classes_ = np.arange(2)
    return classifier


def logits(model: list[np.ndarray], measures: np.ndarray) -> np.ndarray:
    return _classifier(model).decision_function(measures)


def train(model: list[np.ndarray], data: Data, seed: int) -> list[np.ndarray]:
    """Three epochs of SGD."""
    classifier = _classifier(model, seed)
    for _ in range(3):
        classifier.partial_fit(*data)
    return [classifier.coef_, classifier.intercept_]


def predict(arrays: ArrayRecord, measures: np.ndarray) -> np.ndarray:
    return _classifier(arrays.to_numpy_ndarrays()).predict(measures)
