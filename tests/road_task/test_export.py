import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import save_file

from road_task import int8
from road_task.data.images import resize
from road_task.data.samples import Samples
from road_task.errors import TaskError
from road_task.export import export, export_int8
from road_task.learner import make_learner
from road_task.model_file import open_model, read_weights
from road_task.models import Classifier
from road_task.predict import predict
from road_task.settings import TrainingSettings
from road_task.weights import weights_sha256

CLASSES = ("dry", "pavé", "=wet")
IMAGES = np.random.default_rng(1).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
TINY = TrainingSettings(model="tiny_cnn")
RUNTIME_ALONE = """
import json, sys
sys.modules.update(torch=None, road_task=None)
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
logits = session.run(None, {"images": numpy.load(sys.argv[2])})[0]
print(json.dumps([logits.tolist(), session.get_modelmeta().custom_metadata_map]))
"""


def network(settings):
    """A network in which every layer matters, which one with initial weights is not."""
    torch.manual_seed(0)
    net = Classifier(settings, len(CLASSES))
    with torch.no_grad():
        for parameter in net.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        for module in net.modules():
            module.momentum = 1.0
        # Statistics that leave out IMAGES let activations, and their rounding, grow a hundredfold.
        net(torch.cat([torch.randint(256, (32, 32, 32, 3)), torch.from_numpy(IMAGES)]))
        return net.eval(), net(torch.from_numpy(IMAGES)).numpy()


@pytest.mark.parametrize("model", ["resnet18", "efficientnet_b1", "deit_tiny"])
def test_onnx_runtime_alone_gives_the_same_logits(tmp_path, model):
    settings = TrainingSettings(model=model, image_size=32)
    net, expected = network(settings)
    export(settings, CLASSES, net.get_weights(), {}, path := tmp_path / "model.onnx")
    np.save(tmp_path / "images.npy", IMAGES)
    command = [sys.executable, "-I", "-c", RUNTIME_ALONE, path, tmp_path / "images.npy"]
    logits, metadata = json.loads(subprocess.check_output(command))
    assert expected.std(axis=0).min() > 0.01
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    assert json.loads(metadata["classes"]) == list(CLASSES)
    assert json.loads(metadata["preprocessing"])["side"] == 32
    assert sys.prefix.encode() not in path.read_bytes()
    assert [n.op_type for n in onnx.load(path).graph.node if "images" in n.input] == ["Cast"]


def test_an_int8_export_keeps_its_answers_or_is_refused(tmp_path):
    labels = np.arange(90) % 3
    pixels = np.random.default_rng(0).integers(200, size=(90, 32, 32, 3), dtype=np.uint8)
    pixels += 50 * np.eye(3, dtype=np.uint8)[labels, None, None]
    images, learner = Samples(pixels, np.arange(90), labels, np.arange(90)), make_learner(TINY, 3)
    weights = learner.train(learner.initial(0, images), images, seed=0)
    _, recalls = export_int8(TINY, CLASSES, weights, {}, path := tmp_path / "m.onnx", images)
    assert [(r.images, r.float32, r.int8) for r in recalls] == [(30, 1, 1)] * 3
    assert path.stat().st_size < sum(array.nbytes for array in weights.values()) / 2
    forward = open_model(path)[1]
    with pytest.raises(TaskError, match=r"recall of dry falls from 100\.0% to 0\.0%"):
        int8.compare(forward, lambda batch: -forward(batch), CLASSES, images)


@pytest.fixture
def exported(tmp_path):
    net, expected = network(TINY)
    frozen = net.get_weights()
    head = {name: frozen.pop(name) for name in ("head.weight", "head.bias")}
    export(TINY, CLASSES, head, frozen, path := tmp_path / "model.safetensors")
    return path, net, expected


def test_a_head_is_exported_with_its_backbone(exported):
    card, forward = open_model(exported[0])
    assert (card.classes, card.side) == (CLASSES, 32)
    np.testing.assert_allclose(forward(IMAGES), exported[2], atol=1e-5)


def test_a_failed_export_keeps_the_earlier_file(exported):
    path, net, _ = exported
    before, weights = path.read_bytes(), net.get_weights()
    with pytest.raises(TaskError, match="not finite"):
        export(TINY, CLASSES, weights | {"head.bias": np.full(3, np.nan)}, {}, path)
    with pytest.raises(TaskError, match="do not fit"):
        export(TINY, CLASSES, {"head.bias": weights["head.bias"]}, {}, path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_predictions_keep_their_files_around_an_unreadable_one(exported, write_images, picture):
    folder = write_images(["a.png", "b.png", "sub/c.PNG"])
    (folder / "b.png").write_bytes(b"")
    card, forward = open_model(exported[0])
    problem, *found = predict(forward, card.side, [folder, folder / "a.png"])
    assert str(problem).startswith(f"{folder}/b.png: not a JPEG")
    assert [p.file for p in found] == [f"{folder}/{n}" for n in ("a.png", "sub/c.PNG", "a.png")]
    images = torch.from_numpy(np.stack([resize(picture(n), 32) for n in (0, 2, 0)]))
    expected = exported[1](images).softmax(dim=1).detach()
    np.testing.assert_allclose([p.probabilities for p in found], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx"])
def test_any_changed_byte_of_a_model_file_is_noticed(tmp_path, name):
    export(TINY, CLASSES, network(TINY)[0].get_weights(), {}, path := tmp_path / name)
    content = path.read_bytes()
    mark = content.index(b"checksum")
    anywhere = np.random.default_rng(0).integers(len(content), size=100)
    for at in {*range(max(0, mark - 8), min(len(content), mark + 96)), *anywhere}:
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        with pytest.raises(TaskError, match="cannot use"):
            open_model(path)


@pytest.mark.parametrize("hashed", ["", "head."])
def test_a_file_without_a_checksum_is_held_to_the_hash_of_its_run(exported, hashed):
    path, net, expected = exported
    weights, metadata = net.get_weights(), read_weights(path)[0].to_metadata()
    del metadata["checksum"]
    trained = {name: array for name, array in weights.items() if name.startswith(hashed)}
    metadata["model_sha256"] = weights_sha256(trained)
    save_file(weights, path, metadata)
    np.testing.assert_allclose(open_model(path)[1](IMAGES), expected, atol=1e-5)
    save_file(weights | {"head.bias": weights["head.bias"] + 1}, path, metadata)
    with pytest.raises(TaskError, match="does not match its hash"):
        open_model(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("model.pt", "must end in"),
        ("gone.onnx", "does not exist"),
        ("damaged.onnx", "cannot use"),
        ("bare.safetensors", "has no class names"),
        ("later.safetensors", "a later release"),
        ("", "is a folder"),
    ],
)
def test_a_file_that_is_no_exported_model_is_explained(tmp_path, name, message):
    (tmp_path / "damaged.onnx").write_text("damaged")
    save_file({"a": np.zeros(1)}, tmp_path / "bare.safetensors")
    save_file({"a": np.zeros(1)}, tmp_path / "later.safetensors", {"defend_format": "2"})
    with pytest.raises(TaskError, match=message):
        open_model(tmp_path / name)
