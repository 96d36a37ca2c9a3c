"""A file given to `--weights` loads whole, with its preprocessing, or is refused."""

import json

import numpy as np
import pytest
import timm
import torch
from safetensors.numpy import load_file
from safetensors.torch import save_file

from road_task.data.samples import Samples
from road_task.errors import TaskError
from road_task.export import export
from road_task.features import frozen_backbone
from road_task.initial_weights import initial_network
from road_task.learner import logits, make_learner
from road_task.model_file import open_model
from road_task.settings import TrainingSettings

PIXELS = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
IMAGES = Samples(PIXELS, np.arange(4), np.arange(4) % 2, np.arange(4))


@pytest.fixture(scope="module")
def state():
    torch.manual_seed(1)
    return timm.create_model("test_resnet").state_dict()


def settings(path, model="test_resnet", **more):
    values = {"image_size": 32, "precision": "float32", "device": "cpu"}
    return TrainingSettings(model=model, weights=str(path), **values | more)


def backbone(path, model="test_resnet"):
    return initial_network(settings(path, model), 2).backbone.state_dict()


@pytest.mark.parametrize("prefix", ["", "module.", "model.backbone.", "_orig_mod.", "net/"])
@pytest.mark.parametrize("under", [None, "state_dict", "model_state_dict"])
def test_any_common_prefix_loads(tmp_path, state, prefix, under):
    named = {prefix + name: value for name, value in state.items()}
    if under:
        torch.save({under: named, "epoch": 3}, path := tmp_path / "last.ckpt")
    else:
        save_file(named, path := tmp_path / "model.safetensors")
    assert all(torch.equal(value, state[name]) for name, value in backbone(path).items())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"unrelated": torch.zeros(1)}, r"missing \('conv1.0.weight'"),
        (lambda s: {n: v for n, v in s.items() if n != "bn1.bias"}, r"1 missing \('bn1.bias'\)"),
        (lambda s: s | {"layer1.9.conv1.weight": torch.zeros(1)}, "1 unexpected"),
        (lambda s: s | {"bn1.bias": torch.zeros(1)}, "1 of another shape"),
        (lambda s: s | {"bn1.bias": s["bn1.bias"] / 0}, "not finite: 'bn1.bias'"),
        (lambda s: {p + n: v.clone() for n, v in s.items() for p in ("a.", "b.")}, "several"),
    ],
)
def test_what_does_not_fit_is_named(tmp_path, state, change, message):
    save_file(change(state), path := tmp_path / "model.safetensors")
    with pytest.raises(TaskError, match=message):
        backbone(path)


def test_a_transformer_loads_at_another_image_size(tmp_path):
    state = timm.create_model("test_vit", img_size=64).state_dict()
    save_file(state, path := tmp_path / "model.safetensors")
    loaded = backbone(path, "test_vit")
    assert torch.equal(loaded["blocks.0.mlp.fc1.weight"], state["blocks.0.mlp.fc1.weight"])
    assert torch.equal(loaded["pos_embed"][:, 0], state["pos_embed"][:, 0])


@pytest.mark.parametrize("train", ["full", "head"])
def test_preprocessing_reaches_vehicles_exports_and_the_next_run(tmp_path, state, own_cache, train):
    save_file(state, tmp_path / "model.safetensors")
    config = {"pretrained_cfg": {"mean": [0.2] * 3, "std": [0.1] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    server = make_learner(settings(tmp_path, train=train), 2)
    vehicle = make_learner(settings("random", train=train), 2, server.backbone)
    samples = vehicle.prepare(IMAGES)
    trained = vehicle.train(server.initial(0), samples, 0)
    frozen = load_file(server.backbone) if server.backbone else {}
    export(settings("random"), "ab", trained, frozen, car := tmp_path / "car.safetensors")
    card, forward = open_model(car)
    assert (card.mean, card.std) == ((51.0,) * 3, (25.5,) * 3)
    np.testing.assert_allclose(forward(PIXELS), logits(vehicle, trained, samples), 1e-3, 1e-4)

    (tmp_path / "config.json").unlink()
    later = make_learner(settings(car, train=train), 2)
    found = later.features(later.initial(0), later.prepare(IMAGES))
    np.testing.assert_allclose(found, vehicle.features(trained, samples), 1e-3, 1e-4)
    with pytest.raises(TaskError, match="holds test_resnet, not tiny_cnn"):
        backbone(car, "tiny_cnn")


def test_a_damaged_backbone_is_rebuilt_in_the_cache_and_refused_in_a_run(tmp_path, own_cache):
    path = frozen_backbone(tiny := settings("random", "tiny_cnn"))
    whole, damaged = load_file(path), path.read_bytes()[:-4] + b"1234"
    (tmp_path / "run.json").write_text("{}")
    (tmp_path / "backbone.safetensors").write_bytes(path.read_bytes())
    assert np.array_equal(backbone(tmp_path, "tiny_cnn")["0.weight"], whole["backbone.0.weight"])
    for file in path, tmp_path / "backbone.safetensors":
        file.write_bytes(damaged)
    np.testing.assert_equal(load_file(frozen_backbone(tiny)), whole)
    with pytest.raises(TaskError, match="is damaged"):
        backbone(tmp_path, "tiny_cnn")
