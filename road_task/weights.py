"""A model's arrays by name, and their hash."""

import hashlib

import numpy as np

Weights = dict[str, np.ndarray]
OUTPUT_LAYER = "head"
HEAD = ("head.weight", "head.bias")
PIXEL_MEAN, PIXEL_STD = "pixel_mean", "pixel_std"
"""Arrays that weights have only if they normalise pixels otherwise than their model's default."""


def weights_sha256(weights: Weights) -> str:
    """A hash of names, types, shapes and values, whatever the order of the arrays."""
    digest = hashlib.sha256()
    for name, array in sorted(weights.items()):
        digest.update(f"{name}:{array.dtype}:{array.shape}:".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
