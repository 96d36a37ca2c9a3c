"""Writing a trained model as one file for the car."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.numpy import save

from road_task.errors import TaskError
from road_task.model_file import INPUT, OUTPUT, Card, format_of, open_model, with_checksum
from road_task.models import Classifier
from road_task.settings import TrainingSettings
from road_task.weights import EXTRAS, Weights, weights_sha256

OPSET = 18
TOLERANCE = 1e-3
"""How far an exported model's logits may be from the trained one's, relative to the largest."""


def export(
    settings: TrainingSettings,
    classes: Sequence[str],
    weights: Weights,
    frozen: Weights,
    path: Path,
) -> Card:
    """Write `weights`, over the `frozen` backbone of head training, in the format of `path`.

    The file gets its name only once it has been read back and gave the trained model's logits.
    """
    serialise = _onnx if format_of(path) == ".onnx" else _safetensors
    network = Classifier(settings, len(classes)).eval()
    network.set_all_weights(frozen | weights)
    mean, std = (tuple(each.tolist()) for each in (network.pixel_mean, network.pixel_std))
    card = Card(network.name, tuple(classes), settings.side, mean, std, weights_sha256(weights))
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        partial.write_bytes(with_checksum(serialise(network, card)))
        _check(network, partial)
        partial.replace(path)
    return card


def _safetensors(network: Classifier, card: Card) -> bytes:
    layers = {n: a for n, a in network.get_weights().items() if n not in EXTRAS}
    return save(layers, card.to_metadata())


def _onnx(network: Classifier, card: Card) -> bytes:
    import onnx
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    # The exporter's warnings are about its own insides, and `_check` judges the result.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (torch.zeros(2, card.side, card.side, 3, dtype=torch.uint8),),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "count"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    # Each node carries a stack trace, with the paths of the machine that exported it.
    ClearMetadataAndDocStringPass()(program.model)
    model = program.model_proto
    onnx.helper.set_model_props(model, card.to_metadata())
    return model.SerializeToString()


def _check(network: Classifier, path: Path) -> None:
    card, forward = open_model(path)
    images = np.random.default_rng(0).integers(256, size=(3, card.side, card.side, 3), dtype="u1")
    with torch.inference_mode():
        expected = network(torch.from_numpy(images)).numpy()
    if not np.isfinite(expected).all():
        raise TaskError("the trained model gives logits that are not finite; nothing was written")
    error = np.abs(forward(images) - expected).max()
    if not error <= TOLERANCE * max(1.0, np.abs(expected).max()):
        raise TaskError(f"the exported logits are off by {error:.3g}; nothing was written")
