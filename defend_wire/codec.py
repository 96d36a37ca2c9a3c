"""The bytes of an update: a safetensors file of quantised changes to the global model."""

from typing import Literal

import numpy as np
from safetensors.numpy import load, save

from defend_wire.entropy import Undecodable, pack_arrays, pack_steps, unpack_arrays, unpack_steps

Weights = dict[str, np.ndarray]
Codec = Literal["compact", "int8", "int4", "float32"]

COMPACT_STEP = 1.0
"""The compact codec's step in the largest array, in root mean squares of the array's change."""
BLOCK = 256
"""The values that share a scale in int8 and int4."""
_LARGE = 256
_LEVELS = {"int8": 127, "int4": 7}
_STEPS, _SCALES, _SMALL = "/steps", "/scales", "/small"


def encode(update: Weights, model: Weights, codec: Codec) -> bytes:
    """The bytes that stand for `update`, a trained copy of `model`."""
    if codec == "compact":
        return _encode_compact(update, model)
    return _encode_blocks(update, model, codec)


def decode(data: bytes, model: Weights, codec: Codec) -> Weights:
    """`model` with the change that `data` stands for. Arrays that travel whole are not checked."""
    if codec == "compact":
        return _decode_compact(load(data), model)
    return _decode_blocks(load(data), model, codec)


def is_large(name: str, array: np.ndarray) -> bool:
    """Whether the compact codec rounds an array. Defences read the output layer, so it is exact."""
    is_matrix = array.dtype == np.float32 and array.ndim > 1
    return is_matrix and array.size >= _LARGE and not name.startswith("head.")


def _large_and_small(model: Weights) -> tuple[list[str], Weights]:
    large = sorted(name for name, array in model.items() if is_large(name, array))
    return large, {name: array for name, array in model.items() if name not in large}


def _encode_compact(update: Weights, model: Weights) -> bytes:
    names, small = _large_and_small(model)
    if not names:
        return _encode_blocks(update, model, "float32")
    largest = max(model[name].size for name in names)
    # A diverged update keeps its scales that are not finite, and the server refuses it.
    with np.errstate(invalid="ignore", over="ignore"):
        steps, scales = zip(*(_quantise(update[n] - model[n], largest) for n in names), strict=True)
    coded = {_STEPS: pack_steps(np.concatenate(steps)), _SMALL: pack_arrays(update, small)}
    arrays = {name: np.frombuffer(data, np.uint8) for name, data in coded.items()}
    return save(arrays | {_SCALES: np.array(scales, np.float32)})


def _quantise(change: np.ndarray, largest: int) -> tuple[np.ndarray, float]:
    """Whole steps, and the size of a step. Overwrites `change`."""
    peak = np.maximum(change.max(), -change.min())
    typical = np.minimum(np.sqrt(np.square(change).mean()), peak)
    # Errors cancel less well among few values, so a smaller array gets a finer step.
    scale = np.maximum(COMPACT_STEP * (change.size / largest) ** 0.25 * typical, peak / 127)
    change /= scale or 1
    return np.rint(change, out=change).astype(np.int8).ravel(), scale


def _decode_compact(arrays: Weights, model: Weights) -> Weights:
    names, small = _large_and_small(model)
    if not names:
        return arrays
    scales = arrays.get(_SCALES, np.empty(0))
    found = (arrays.keys(), scales.shape, scales.dtype)
    if found != ({_STEPS, _SMALL, _SCALES}, (len(names),), np.float32):
        raise Undecodable(f"the update is not a compact change of {len(names)} arrays")
    ends = np.cumsum([model[name].size for name in names])
    parts = np.split(unpack_steps(arrays[_STEPS].tobytes(), int(ends[-1])), ends[:-1])
    update = unpack_arrays(arrays[_SMALL].tobytes(), small)
    with np.errstate(invalid="ignore", over="ignore"):
        for name, steps, scale in zip(names, parts, scales, strict=True):
            update[name] = steps.reshape(model[name].shape) * scale
            update[name] += model[name]
    return update


def _encode_blocks(update: Weights, model: Weights, codec: Codec) -> bytes:
    arrays = {}
    for name, array in update.items():
        if name not in model or not _quantised(model[name], codec):
            arrays[name] = np.asarray(array, order="C")
            continue
        change = np.zeros((-(-array.size // BLOCK), BLOCK), np.float32)
        np.subtract(array.ravel(), model[name].ravel(), out=change.reshape(-1)[: array.size])
        scales = np.maximum(change.max(axis=1), -change.min(axis=1)) / _LEVELS[codec]
        with np.errstate(invalid="ignore", over="ignore"):
            change /= np.where(scales > 0, scales, 1)[:, None]
            steps = np.rint(change, out=change).astype(np.int8)
        if codec == "int4":
            steps = steps[:, : BLOCK // 2] << 4 | steps[:, BLOCK // 2 :] & 15
        arrays[name], arrays[name + _SCALES] = steps, scales
    return save(arrays)


def _decode_blocks(arrays: Weights, model: Weights, codec: Codec) -> Weights:
    for name, old in model.items():
        if name not in arrays or not _quantised(old, codec):
            continue
        steps, scales = arrays[name], arrays.pop(name + _SCALES, np.empty(0))
        shape = (-(-old.size // BLOCK), BLOCK // 2 if codec == "int4" else BLOCK)
        found = (steps.shape, steps.dtype, scales.shape, scales.dtype)
        if found != (shape, np.int8, shape[:1], np.float32):
            raise Undecodable(f"array {name!r} is not an {codec} change of shape {old.shape}")
        if codec == "int4":
            steps = np.hstack([steps >> 4, steps << 4 >> 4])
        with np.errstate(invalid="ignore", over="ignore"):
            new = (steps * scales[:, None]).reshape(-1)[: old.size].reshape(old.shape)
            new += old
        arrays[name] = new
    return arrays


def _quantised(array: np.ndarray, codec: Codec) -> bool:
    # Biases and BatchNorm statistics are few, and a rounded variance could fall below zero.
    return codec != "float32" and array.dtype == np.float32 and array.ndim > 1
