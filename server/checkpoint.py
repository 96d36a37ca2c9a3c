"""The checkpoint file: what a run needs in order to go on, under a hash of all of it."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from defend_strategy.interface import State
from defend_strategy.weights import Weights
from road_task.learner import weights_sha256
from server.stored_weights import read_arrays


@dataclass(frozen=True)
class Checkpoint:
    """All that is needed to play the round after `round`."""

    round: int
    model: Weights
    """The model as trained, from which training goes on."""
    defence: State
    calibration: State = field(default_factory=State)
    calibrated: Weights | None = None
    """The model after calibration and the rounding for its download. Unset: as trained."""

    @property
    def finished(self) -> Weights:
        """The model that is measured and shipped."""
        return self.calibrated or self.model


def encode(checkpoint: Checkpoint) -> bytes:
    """The file's content. An array that several models share is stored once."""
    arrays: Weights = {}
    places: dict[int, str] = {}

    def add(prefix: str, group: Weights) -> dict[str, str]:
        for name, array in group.items():
            arrays[places.setdefault(id(array), f"{prefix}/{name}")] = array
        return {name: places[id(array)] for name, array in group.items()}

    values = {
        "round": checkpoint.round,
        "defence": checkpoint.defence.values,
        "calibration": checkpoint.calibration.values,
        "groups": {
            "model": add("model", checkpoint.model),
            "defence": add("defence", checkpoint.defence.arrays),
            "calibration": add("calibration", checkpoint.calibration.arrays),
            "calibrated": add("calibrated", checkpoint.calibrated or {}),
        },
    }
    arrays["values"] = np.frombuffer(json.dumps(values).encode(), np.uint8)
    return to_bytes(arrays, round=str(checkpoint.round), sha256=weights_sha256(arrays))


def read(path: Path) -> Checkpoint:
    """The checkpoint in a file. Raises ValueError if it is not what was written."""
    arrays, metadata = read_arrays(path)
    values = json.loads(arrays["values"].tobytes())
    if "groups" in values or "sha256" in metadata:
        if metadata != {"round": str(values["round"]), "sha256": weights_sha256(arrays)}:
            raise ValueError("its content does not match its hash")
    elif metadata != {"round": str(values["round"])}:
        raise ValueError("it names two different rounds")
    else:  # a checkpoint from before calibration and hashes
        values["groups"] = {
            "model": {name: f"model/{name}" for name in values["model"]},
            "defence": {name: f"defence/{name}" for name in values["arrays"]},
        }

    def group(prefix: str) -> Weights:
        return {name: arrays[place] for name, place in values["groups"].get(prefix, {}).items()}

    return Checkpoint(
        values["round"],
        group("model"),
        State(values["defence"], group("defence")),
        State(values.get("calibration", {}), group("calibration")),
        group("calibrated") or None,
    )


def to_bytes(arrays: Weights, **metadata: str) -> bytes:
    """Arrays in the safetensors format."""
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()}, metadata)
