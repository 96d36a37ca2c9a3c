"""A model's arrays by name, and their hash."""

import hashlib

import numpy as np

Weights = dict[str, np.ndarray]
OUTPUT_LAYER = "head"
HEAD = ("head.weight", "head.bias")
PIXEL_MEAN, PIXEL_STD = "pixel_mean", "pixel_std"
"""Arrays that weights have only if they normalise pixels otherwise than their model's default."""
FEATURE_MEAN = "feature_running_mean"
"""Where fine-tuning centres the output layer's steps. It has no part in the logits."""
EXTRAS = (PIXEL_MEAN, PIXEL_STD, FEATURE_MEAN)
"""The arrays that belong to no layer."""


def weights_sha256(weights: Weights) -> str:
    """A hash of names, types, shapes and values, whatever the order of the arrays."""
    digest = hashlib.sha256()
    for name, array in sorted(weights.items()):
        digest.update(f"{name}:{array.dtype}:{array.shape}:".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def fixed_arrays(model: Weights, recipe: str) -> Weights:
    """The arrays that local training leaves alone, and that no update may therefore change."""
    statistics = ("running_mean", "running_var") if recipe == "finetune" else ()
    return {name: a for name, a in model.items() if name in EXTRAS or name.endswith(statistics)}
