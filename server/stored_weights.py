"""Reading a run's weights. Each function raises ValueError if they are not what was recorded."""

import hashlib
import json
from pathlib import Path

from safetensors import safe_open

from defend_strategy.weights import Weights
from road_task.learner import weights_sha256


def read_arrays(path: Path) -> tuple[Weights, dict[str, str]]:
    """The arrays and the metadata of a safetensors file, unchecked."""
    path.stat()  # safetensors' own error does not name a missing file
    with safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in file.offset_keys()}, file.metadata() or {}


def read_model(path: Path, sha256: str, rounds: int) -> Weights:
    """The final model, which has that hash after that many rounds."""
    model, metadata = read_arrays(path)
    if (weights_sha256(model), metadata) != (sha256, {"round": str(rounds)}):
        raise ValueError("it is not the model that the run ended with")
    return model


def read_backbone(path: Path, fingerprint: str | None) -> Weights:
    """The frozen weights. They carry their own hash, and newer runs also note `fingerprint`."""
    weights, metadata = read_arrays(path)
    if weights_sha256(weights) != metadata["sha256"]:
        raise ValueError("its weights do not match their hash")
    if fingerprint not in (None, backbone_fingerprint(path)):
        raise ValueError("it is not the backbone that the run began with")
    return weights


def backbone_fingerprint(path: Path) -> str:
    """A hash of a backbone's metadata, which includes the hash of its weights.

    A hash of the file would not do: safetensors writes metadata in no fixed order.
    """
    with safe_open(path, "numpy") as file:
        return hashlib.sha256(json.dumps(file.metadata(), sort_keys=True).encode()).hexdigest()
