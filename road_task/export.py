"""Writing a trained model as one file for the car."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import torch
from safetensors.numpy import save

from road_task import int8
from road_task.data.samples import Samples
from road_task.errors import TaskError
from road_task.model_file import INPUT, OUTPUT, Card, format_of, open_model, with_checksum
from road_task.models import Classifier
from road_task.settings import TrainingSettings
from road_task.weights import EXTRAS, Weights, weights_sha256

if TYPE_CHECKING:
    from onnx import ModelProto

_FLOATS = "pixels"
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
    with _draft_of(path) as draft:
        draft.write_bytes(with_checksum(serialise(network, card)))
        _check(network, draft)
    return card


def export_int8(
    settings: TrainingSettings,
    classes: Sequence[str],
    weights: Weights,
    frozen: Weights,
    path: Path,
    images: Samples,
) -> tuple[Card, list[int8.Recall]]:
    """Like `export`, as ONNX in 8 bits. Labelled `images` set its ranges, and then test it."""
    import onnx

    if format_of(path) != ".onnx":
        raise TaskError(f"an int8 export is an ONNX file, so {path} must end in .onnx")
    with _draft_of(path) as draft:
        exact = draft.with_name("float32-" + draft.name)
        card = export(settings, classes, weights, frozen, exact)
        int8.quantise(exact, draft, images)
        draft.write_bytes(with_checksum(_with_card(onnx.load(draft), card)))
        return card, int8.compare(open_model(exact)[1], open_model(draft)[1], classes, images)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """A file in a folder of its own, which becomes `path` unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
        yield (draft := Path(folder, path.name))
        draft.replace(path)


def _safetensors(network: Classifier, card: Card) -> bytes:
    layers = {name: array for name, array in network.get_weights().items() if name not in EXTRAS}
    return save(layers, card.to_metadata())


def _onnx(network: Classifier, card: Card) -> bytes:
    from onnx import TensorProto, helper

    # The exporter's warnings are about its own insides, and `_check` judges the result.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (torch.zeros(2, card.side, card.side, 3),),
            input_names=[_FLOATS],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "count"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.optimize()
    model = program.model_proto
    graph = model.graph
    # TensorRT lets only a Cast read bytes, so the graph is exported for floats and gets one here.
    graph.input[0].name, graph.input[0].type.tensor_type.elem_type = INPUT, TensorProto.UINT8
    graph.node.insert(0, helper.make_node("Cast", [INPUT], [_FLOATS], to=TensorProto.FLOAT))
    # The notes include stack traces, with the paths of the machine that exported it.
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.value_info:
        part.ClearField("metadata_props")
    return _with_card(model, card)


def _with_card(model: "ModelProto", card: Card) -> bytes:
    from onnx import helper

    helper.set_model_props(model, card.to_metadata())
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
