"""An exported model: what it says about itself, and how to run it."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import safe_open

from road_task.errors import TaskError
from road_task.hardware import cores
from road_task.settings import TrainingSettings
from road_task.weights import HEAD, PIXEL_MEAN, PIXEL_STD, Weights, weights_sha256

# ONNX Runtime reports to its makers unless this is set before it starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

FORMAT = 1
INPUT, OUTPUT = "images", "logits"
_CHECKSUM_KEY, _CHECKSUM_PREFIX = "checksum", "defend-sha256:"
_BLANK = _CHECKSUM_PREFIX + "0" * 64
_CHECKSUM = re.compile(f"{_CHECKSUM_PREFIX}[0-9a-f]{{64}}".encode())
_ALTERED = "it does not match its hash, so it was damaged or changed after its export"

Forward = Callable[[np.ndarray], np.ndarray]
"""Maps images (count x side x side x 3, uint8) to logits."""


@dataclass(frozen=True)
class Card:
    """All that a user of the weights needs. Both file formats hold it as pairs of strings."""

    model: str
    classes: tuple[str, ...]
    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    model_sha256: str

    @property
    def pixel_statistics(self) -> Weights:
        """The normalisation, as a network takes it with its weights."""
        return {PIXEL_MEAN: np.array(self.mean, "f4"), PIXEL_STD: np.array(self.std, "f4")}

    def to_metadata(self) -> dict[str, str]:
        """The metadata of a new file, whose checksum `with_checksum` fills in."""
        preprocessing = {
            "side": self.side,
            "colour": "RGB",
            "resize": "whole image, bilinear with antialiasing",
            "mean": self.mean,
            "std": self.std,
        }
        return {
            "defend_format": str(FORMAT),
            "model": self.model,
            "classes": json.dumps(self.classes),
            "preprocessing": json.dumps(preprocessing),
            "model_sha256": self.model_sha256,
            _CHECKSUM_KEY: _BLANK,
        }

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "Card":
        if "defend_format" not in metadata:
            raise TaskError("it has no class names; write one that has with `defend export`")
        if int(metadata["defend_format"]) > FORMAT:
            raise TaskError("a later release of defend wrote it; upgrade to read it")
        steps = json.loads(metadata["preprocessing"])
        return cls(
            metadata["model"],
            tuple(json.loads(metadata["classes"])),
            steps["side"],
            tuple(steps["mean"]),
            tuple(steps["std"]),
            metadata["model_sha256"],
        )


def format_of(path: Path) -> str:
    """`.onnx` or `.safetensors`."""
    if (suffix := path.suffix.lower()) not in (".onnx", ".safetensors"):
        raise TaskError(f"{path} must end in .onnx or .safetensors")
    return suffix


def with_checksum(content: bytes) -> bytes:
    """A model file whose checksum is the SHA-256 of all its bytes, with zeros in its own place."""
    blank = _CHECKSUM.sub(_BLANK.encode(), content)
    return blank.replace(
        _BLANK.encode(), (_CHECKSUM_PREFIX + hashlib.sha256(blank).hexdigest()).encode()
    )


def open_model(path: Path) -> tuple[Card, Forward]:
    """Load an exported model, and check it against its hash. An ONNX file needs no torch."""
    if not path.is_dir() and format_of(path) == ".onnx":
        with _reading(path):
            return _open_onnx(path)
    card, weights = read_weights(path)
    with _reading(path):
        return card, forward_of(card, weights)


def read_weights(path: Path) -> tuple[Card, Weights]:
    """The card and all arrays of a safetensors export, checked against its hash, without torch."""
    if not path.is_dir() and format_of(path) == ".onnx":
        raise TaskError(
            f"{path} is an ONNX file, whose layers are merged and cannot be trained further; "
            "give the run folder, or its export as .safetensors"
        )
    with _reading(path):
        checked = _check(path.read_bytes())
        with safe_open(path, "numpy") as file:
            card = _card(file.metadata() or {}, checked)
            weights = {name: file.get_tensor(name) for name in file.offset_keys()}
        # Files without a checksum have the run's hash, which in head training covers the head.
        hashed = weights, {name: weights[name] for name in HEAD}
        if not checked and card.model_sha256 not in map(weights_sha256, hashed):
            raise TaskError(_ALTERED)
        return card, weights


def forward_of(card: Card, weights: Weights) -> Forward:
    """Run all of a model's weights with torch, on the CPU."""
    import torch

    from road_task.models import Classifier

    settings = TrainingSettings.model_validate({"model": card.model, "image_size": card.side})
    network = Classifier(settings, len(card.classes)).eval()
    network.set_all_weights(weights | card.pixel_statistics)

    def forward(images: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return network(torch.from_numpy(images)).numpy()

    return forward


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if path.is_dir():
        raise TaskError(f"{path} is a folder; `defend export` makes a model file of a run")
    if not path.is_file():
        raise TaskError(f"{path} does not exist")
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # both readers raise types of their own for a damaged file
        raise TaskError(f"cannot use {path} as a model: {error}") from error


def _check(content: bytes) -> bool:
    """Refuse a file whose checksum is wrong. False if it has none."""
    if not _CHECKSUM.search(content):
        return False
    if with_checksum(content) != content:
        raise TaskError(_ALTERED)
    return True


def _card(metadata: Mapping[str, str], checked: bool) -> Card:
    if _CHECKSUM_KEY in metadata and "defend_format" in metadata and not checked:
        raise TaskError(_ALTERED)  # the damage is in the checksum itself
    return Card.from_metadata(metadata)


def _open_onnx(path: Path) -> tuple[Card, Forward]:
    import onnxruntime

    checked = _check(path.read_bytes())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    # Spinning threads would take the cores from the decoding of the next images.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    card = _card(session.get_modelmeta().custom_metadata_map, checked)
    return card, lambda images: session.run([OUTPUT], {INPUT: images})[0]
