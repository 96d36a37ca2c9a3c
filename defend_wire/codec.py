"""The bytes of an update: a safetensors file of quantised changes to the global model."""

from typing import Literal

import numpy as np
from safetensors.numpy import load, save

from defend_wire.entropy import Undecodable, pack_steps, unpack_steps

Weights = dict[str, np.ndarray]
Codec = Literal["compact", "int8", "int4", "float32"]

COMPACT_STEP = 1.0
"""The compact codec's step, as a share of the root mean square of an array's change."""
BLOCK = 256
"""The values that share a scale in int8 and int4."""
_LARGE = 1024
_LEVELS = {"int8": 127, "int4": 7}
_STEPS, _SCALES = "/steps", "/scales"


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


def _large_names(model: Weights) -> list[str]:
    return sorted(name for name, array in model.items() if is_large(name, array))


def _encode_compact(update: Weights, model: Weights) -> bytes:
    names = _large_names(model)
    arrays = {name: np.asarray(update[name], order="C") for name in update if name not in names}
    if names:
        # A diverged update keeps its scales that are not finite, and the server refuses it.
        with np.errstate(invalid="ignore", over="ignore"):
            steps, scales = zip(*(_quantise(update[n] - model[n]) for n in names), strict=True)
        arrays[_STEPS] = np.frombuffer(pack_steps(np.concatenate(steps)), np.uint8)
        arrays[_SCALES] = np.array(scales, np.float32)
    return save(arrays)


def _quantise(change: np.ndarray) -> tuple[np.ndarray, float]:
    """Whole steps, and the size of a step. Overwrites `change`."""
    peak = np.maximum(change.max(), -change.min())
    scale = np.maximum(
        COMPACT_STEP * np.minimum(np.sqrt(np.square(change).mean()), peak), peak / 127
    )
    change /= scale or 1
    return np.rint(change, out=change).astype(np.int8).ravel(), scale


def _decode_compact(arrays: Weights, model: Weights) -> Weights:
    if not (names := _large_names(model)):
        return arrays
    packed, scales = arrays.pop(_STEPS, None), arrays.pop(_SCALES, np.empty(0))
    if packed is None or (scales.shape, scales.dtype) != ((len(names),), np.float32):
        raise Undecodable(f"the update is not a compact change of {len(names)} arrays")
    ends = np.cumsum([model[name].size for name in names])
    parts = np.split(unpack_steps(packed.tobytes(), int(ends[-1])), ends[:-1])
    with np.errstate(invalid="ignore", over="ignore"):
        for name, steps, scale in zip(names, parts, scales, strict=True):
            arrays[name] = steps.reshape(model[name].shape) * scale
            arrays[name] += model[name]
    return arrays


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
