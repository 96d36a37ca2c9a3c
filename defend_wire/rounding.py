"""The global model as vehicles get it: rounded, and coded against a model that they hold.

The server keeps the exact model and adds the vehicles' changes to that. What rounding takes away
in one round is therefore fed back in the next, and the rounded model depends on the exact one
alone: not on the past, nor on what any vehicle holds.
"""

import json
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from defend_wire.codec import Codec, Weights, is_large
from defend_wire.entropy import (
    Undecodable,
    pack_arrays,
    pack_steps,
    pack_wide_steps,
    unpack_arrays,
    unpack_steps,
    unpack_wide_steps,
)

TRAINING_LEVELS = 8
"""How many steps make up a row's root mean square, at most, in an array that is the whole model."""
SHIPPED_LEVELS = 32
MAX_VALUES = 2**29
"""The most rounded values that a vehicle decodes."""
_MOST_STEPS = 2**15 - 1
_SHAPES, _STEPS, _EXPONENTS, _EXACT = "/shapes", "/steps", "/exponents", "/exact"


@dataclass(frozen=True)
class RoundedArray:
    """Row `i` is `steps[i] * 2 ** exponents[i]`, which every machine computes alike."""

    steps: np.ndarray
    exponents: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray, levels: float) -> Self:
        rows = array.reshape(len(array), -1)
        with np.errstate(over="ignore", invalid="ignore"):
            peak = np.maximum(rows.max(axis=1), -rows.min(axis=1))
            typical = np.minimum(np.sqrt(np.square(rows).mean(axis=1)), peak)
            exponents = np.frexp(np.maximum(typical / levels, peak / _MOST_STEPS))[1].clip(
                -112, 112
            )
            steps = _to_steps(rows * _powers_of_two(-exponents))
        return cls(steps.reshape(array.shape), exponents.astype(np.int8))

    def values(self) -> np.ndarray:
        rows = self.steps.reshape(len(self.steps), -1) * _powers_of_two(self.exponents)
        return rows.reshape(self.steps.shape)

    def steps_at(self, exponents: np.ndarray) -> np.ndarray:
        """Its values as the nearest steps of other sizes, flattened."""
        rows = self.steps.reshape(len(self.steps), -1).copy()
        shifts = (self.exponents.astype(np.int32) - exponents).clip(-16, 16)
        moved = shifts != 0
        rows[moved] = _to_steps(rows[moved] * _powers_of_two(shifts[moved]))
        return rows.ravel()


@dataclass(frozen=True)
class RoundedModel:
    """A model whose large arrays are rounded. The output layer and small arrays are exact."""

    rounded: dict[str, RoundedArray]
    exact: Weights

    @classmethod
    def of(cls, model: Weights, codec: Codec, levels: int = TRAINING_LEVELS) -> Self:
        """Only the compact codec rounds anything."""
        large = sorted(n for n in model if codec == "compact" and is_large(n, model[n]))
        exact = {name: array for name, array in model.items() if name not in large}
        # Each layer's rounding does about as much harm, and a small layer's bits are cheap.
        total = sum(model[name].size for name in large)
        finer = {name: math.sqrt(total / model[name].size) for name in large}
        return cls(
            {name: RoundedArray.of(model[name], levels * finer[name]) for name in large}, exact
        )

    def weights(self) -> Weights:
        return self.exact | {name: array.values() for name, array in self.rounded.items()}

    def encode(self, base: "RoundedModel | None" = None) -> bytes:
        """The bytes for a vehicle that holds `base`, an earlier model of the same shapes.

        With nothing rounded, they are a plain safetensors file of the model.
        """
        arrays = {name: np.asarray(array, order="C") for name, array in self.exact.items()}
        if not self.rounded:
            return save(arrays)
        steps = np.concatenate([array.steps.ravel() for array in self.rounded.values()])
        exponents = np.concatenate([array.exponents for array in self.rounded.values()])
        if base:  # differences wrap around, and so do the sums that undo them
            steps -= base._steps_at(exponents)
            exponents -= base._exponents()
        coded = {_STEPS: pack_wide_steps(steps), _EXPONENTS: pack_steps(exponents)}
        if base:
            arrays, coded[_EXACT] = {}, pack_arrays(self.exact, base.exact)
        else:
            coded[_SHAPES] = json.dumps(self._shapes()).encode()
        return save(arrays | {name: np.frombuffer(data, np.uint8) for name, data in coded.items()})

    @classmethod
    def decode(cls, data: bytes, base: "RoundedModel | None" = None) -> Self:
        """The model that `encode` coded against `base`."""
        try:
            arrays = load(data)
            if _STEPS not in arrays:
                return cls({}, arrays)
            shapes = base._shapes() if base else _read_shapes(arrays.pop(_SHAPES).tobytes())
            sizes, rows = [math.prod(s) for s in shapes.values()], [s[0] for s in shapes.values()]
            steps = unpack_wide_steps(arrays.pop(_STEPS).tobytes(), sum(sizes))
            exponents = unpack_steps(arrays.pop(_EXPONENTS).tobytes(), sum(rows))
            if base:
                arrays = unpack_arrays(arrays[_EXACT].tobytes(), base.exact)
        except (SafetensorError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise Undecodable(f"the model's bytes are unreadable: {error}") from None
        if base:
            exponents += base._exponents()
            steps += base._steps_at(exponents)
        parts = zip(shapes, _split(steps, sizes), _split(exponents, rows), strict=True)
        return cls({n: RoundedArray(s.reshape(shapes[n]), e) for n, s, e in parts}, arrays)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.steps.shape for name, array in self.rounded.items()}

    def _exponents(self) -> np.ndarray:
        return np.concatenate([array.exponents for array in self.rounded.values()])

    def _steps_at(self, exponents: np.ndarray) -> np.ndarray:
        arrays = self.rounded.values()
        parts = zip(arrays, _split(exponents, [len(array.steps) for array in arrays]), strict=True)
        return np.concatenate([array.steps_at(part) for array, part in parts])


def shipped(model: Weights, codec: Codec) -> Weights:
    """The model to measure and release. Rounded to about 9 bits, its file compresses well."""
    return model | RoundedModel.of(model, codec, SHIPPED_LEVELS).weights()


def _read_shapes(text: bytes) -> dict[str, tuple[int, ...]]:
    shapes = {name: tuple(shape) for name, shape in dict(json.loads(text)).items()}
    for shape in shapes.values():
        if not 2 <= len(shape) <= 8 or not all(type(side) is int and side > 0 for side in shape):
            raise ValueError("an array has no valid shape")
    if not 0 < sum(map(math.prod, shapes.values())) <= MAX_VALUES:
        raise ValueError(f"a model must have from 1 to {MAX_VALUES:,} weights")
    return shapes


def _split(values: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    return np.split(values, np.cumsum(sizes)[:-1])


def _powers_of_two(exponents: np.ndarray) -> np.ndarray:
    return np.ldexp(np.float32(1), exponents)[:, None]


def _to_steps(values: np.ndarray) -> np.ndarray:
    """Overwrites `values`."""
    return np.rint(values, out=values).clip(-_MOST_STEPS, _MOST_STEPS, out=values).astype(np.int16)
