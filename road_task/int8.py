"""Quantising an ONNX model to 8 bits, and measuring what that costs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from road_task.data.samples import Samples
from road_task.errors import TaskError
from road_task.model_file import INPUT, Forward

CALIBRATION_IMAGES = 256
MOST_LOSS = 0.01
"""The recall that a class may lose, beyond two standard errors."""
_BATCH = 8


class Recall(NamedTuple):
    """One class's recall on some images, before and after quantisation."""

    name: str
    images: int
    float32: float
    int8: float


class _Reader:
    """Hands ONNX Runtime the images on which it measures each layer's range."""

    def __init__(self, images: Samples) -> None:
        chosen = np.random.default_rng(0).permutation(len(images))[:CALIBRATION_IMAGES]
        self._inputs = ({INPUT: images.read(chosen[at : at + 1])} for at in range(len(chosen)))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def quantise(source: Path, target: Path, images: Samples) -> None:
    """Write `source` with 8-bit layers. The output layer stays in float32."""
    import onnx
    from onnxruntime import quantization

    operators = [node.op_type for node in onnx.load(source).graph.node]
    # Weights of 7 bits keep sums from overflowing on x86 processors without VNNI.
    weights = {"per_channel": True, "reduce_range": True}
    logging.disable(logging.WARNING)  # it advises on its own use, through the root logger
    try:
        if operators.count("MatMul") > operators.count("Conv"):
            # A transformer's activations have outliers, which no fixed range would hold.
            quantization.quantize_dynamic(source, target, ["MatMul"], **weights)
        else:
            quantization.quantize_static(
                source,
                target,
                _Reader(images),
                op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
                activation_type=quantization.QuantType.QUInt8,
                **weights,
            )
    finally:
        logging.disable(logging.NOTSET)


def compare(exact: Forward, int8: Forward, classes: Sequence[str], images: Samples) -> list[Recall]:
    """Each class's recall under both models. Raises if one, or all together, clearly lose."""
    parts = [slice(at, at + _BATCH) for at in range(0, len(images), _BATCH)]
    before, after = (
        np.concatenate([forward(images.read(part)).argmax(axis=1) for part in parts])
        == images.labels
        for forward in (exact, int8)
    )
    groups = [(name, images.labels == label) for label, name in enumerate(classes)]
    if absent := [name for name, members in groups if not members.any()]:
        raise TaskError(f"an int8 export needs images of every class, and {absent[0]!r} has none")
    for name, members in [*groups, ("all classes", np.ones(len(images), bool))]:
        lost, gained = (before & ~after)[members].sum(), (after & ~before)[members].sum()
        if lost - gained > MOST_LOSS * members.sum() + 2 * np.sqrt(lost + gained):
            raise TaskError(
                f"in int8 the recall of {name} falls from {before[members].mean():.1%} to "
                f"{after[members].mean():.1%}; nothing was written. Export this model in float32"
            )
    return [Recall(n, int(m.sum()), before[m].mean(), after[m].mean()) for n, m in groups]
