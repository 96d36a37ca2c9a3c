"""Full training: both recipes against plain torch, and what fine-tuning promises."""

import numpy as np
import pytest
import torch

from road_task import full, hardware, local_training
from road_task.data.samples import Samples
from road_task.errors import TaskError
from road_task.full import FullLearner
from road_task.learner import logits, make_learner
from road_task.local_training import BIAS_RATE, MOST_GRADIENT_NORM, POLYAK_FACTOR, WEIGHT_RATE
from road_task.minibatches import batches
from road_task.models import Classifier
from road_task.one_pixel import OnePixelLayers
from road_task.settings import PAPER_SGD, TrainingSettings
from road_task.weights import fixed_arrays, weights_sha256


def settings_of(model="tiny_cnn", **more):
    values = {"image_size": 32, "weights": "random", "device": "cpu", "precision": "float32"}
    return TrainingSettings(model=model, **values | more)


def tinted(count, side=32):
    """Noise with a tint for each of three classes. Mirroring leaves it as it is."""
    labels = np.arange(count) % 3
    half = np.random.default_rng(0).integers(200, size=(count, side, side // 2, 3), dtype="u1")
    half += 50 * np.eye(3, dtype="u1")[labels, None, None]
    pixels = np.concatenate([half, half[:, :, ::-1]], axis=2)
    return Samples(pixels, np.arange(count), labels, np.arange(count))


def plain_training(settings, start, samples):
    net, finetune = Classifier(settings, 3).double(), settings.recipe == "finetune"
    net.set_weights(start)
    net.train(not finetune)
    rate, centre = settings.learning_rate, net.feature_running_mean
    # Here the output layer works on centred features, and its bias makes up for that.
    net.head.bias.data += net.head.weight.data @ centre
    optimiser = torch.optim.SGD(net.parameters(), rate, settings.momentum)
    for batch in batches(len(samples), settings, seed=0):
        features = net.features(torch.from_numpy(samples.read(batch))) - centre
        labels = torch.from_numpy(samples.labels[batch])
        (loss := torch.nn.functional.cross_entropy(net.head(features), labels)).backward()
        if finetune:
            if norm := torch.nn.utils.clip_grad_norm_(
                net.backbone.parameters(), MOST_GRADIENT_NORM
            ):
                polyak = POLYAK_FACTOR * loss.item() / rate / norm.item()
                torch.nn.utils.clip_grad_norm_(net.backbone.parameters(), polyak)
            variance = features.square().sum(1).mean().item()
            net.head.weight.grad *= WEIGHT_RATE / rate / (variance + 1)
            net.head.bias.grad *= BIAS_RATE / rate
        optimiser.step()
        optimiser.zero_grad()
    net.head.bias.data -= net.head.weight.data @ centre
    return net


@pytest.mark.parametrize(
    ("model", "side", "recipe", "epochs"),
    [
        ("tiny_cnn", 32, "paper", 3),
        ("tiny_cnn", 32, "finetune", 3),
        ("resnet18", 32, "paper", 1),
        ("resnet18", 32, "finetune", 2),
        ("efficientnet_b1", 64, "paper", 1),
        ("deit_tiny", 32, "finetune", 2),
    ],
)
def test_training_ends_where_plain_torch_does(monkeypatch, model, side, recipe, epochs):
    settings = settings_of(model, image_size=side, recipe=recipe, epochs=epochs)
    learner, samples = FullLearner(settings, 3), tinted(11, side)
    # A batch goes in unequal parts, unless BatchNorm needs it whole.
    monkeypatch.setattr(local_training, "PIXELS_IN_A_PART", 4 * side**2)
    start = learner.initial(0, samples)
    found = learner.train(start, samples, seed=0)

    net = plain_training(settings, start, samples)
    expected = net.get_weights()
    assert {n: a.shape for n, a in found.items()} == {n: a.shape for n, a in expected.items()}
    for names in dict(net.backbone.named_parameters("backbone")), expected:
        error, change = (
            np.linalg.norm([np.linalg.norm(expected[name] - other[name]) for name in names])
            for other in (found, start)
        )
        assert error < 0.02 * change
    net.set_weights(found)
    features = net.eval().features(torch.from_numpy(samples.read())).detach().numpy()
    np.testing.assert_allclose(learner.features(found, samples), features, 1e-3, 1e-3)


def test_fine_tuning_learns_at_once_and_keeps_the_statistics_that_the_server_measured():
    learner, samples = FullLearner(settings_of(), 3), tinted(96)
    start = learner.initial(0, samples)
    unlabelled = samples.relabel(np.zeros(96, int))
    assert weights_sha256(learner.initial(0, unlabelled)) == weights_sha256(start)
    trained = learner.train(start, samples, seed=0)
    assert (logits(learner, trained, samples).argmax(axis=1) == samples.labels).mean() > 0.9
    fixed = fixed_arrays(start, "finetune")
    assert len(fixed) == 7
    for name in fixed:
        assert np.array_equal(trained[name], start[name]) and start[name].std() > 0
    assert weights_sha256(learner.train(start, samples, seed=0)) == weights_sha256(trained)


def test_a_frozen_output_layer_stays_as_it_was():
    learner, samples = FullLearner(settings_of(momentum=0), 3), tinted(16)
    start = learner.train(learner.initial(0, samples), samples, seed=0)
    trained = learner.train(start, samples, seed=1, frozen_head=True)
    assert np.array_equal(trained["head.weight"], start["head.weight"])
    assert not np.array_equal(trained["backbone.0.weight"], start["backbone.0.weight"])


def test_a_sensitive_backbone_keeps_its_features():
    learner, samples = FullLearner(settings_of(epochs=1), 3), tinted(48)
    start = learner.initial(0, samples)
    # The same function, with a first layer that is a thousand times as sensitive.
    start["backbone.0.weight"] /= 1000
    start["backbone.1.running_mean"] /= 1000
    start["backbone.1.weight"] *= 1000
    before = learner.features(start, samples)
    after = learner.features(learner.train(start, samples, seed=0), samples)
    assert 0 < np.linalg.norm(after - before) < 0.5 * np.linalg.norm(before)


def test_a_divergence_names_the_learning_rate():
    learner = FullLearner(settings_of(recipe="paper", learning_rate=1e30), 3)
    with pytest.raises(TaskError, match=r"learning rate of 1e\+30"):
        learner.train(learner.initial(0), tinted(16), seed=0)


def test_a_recipe_sets_only_what_the_user_did_not():
    for values in {"recipe": "paper"}, {"train": "head"}:
        settings = TrainingSettings(**values, epochs=7)
        assert settings.model_dump(include=set(PAPER_SGD)) == PAPER_SGD | {"epochs": 7}
    assert TrainingSettings(recipe="paper", batch_size=16).batch_size == 16
    assert TrainingSettings(model="tiny_cnn").learning_rate > TrainingSettings().learning_rate


def test_in_float16_a_skipped_first_step_leaves_no_trace(monkeypatch):
    settings, samples = settings_of(recipe="paper", epochs=1), tinted(8)
    exact = FullLearner(settings, 3)
    expected = exact.train(start := exact.initial(0), samples, seed=0)
    # The first step overflows, and the second has a usable scale.
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-30)
    monkeypatch.setattr(torch.amp, "GradScaler", lambda *_, **__: scaler)
    monkeypatch.setattr(full, "choose_hardware", lambda _: hardware.Hardware("cpu", "float16"))
    found = FullLearner(settings_of(recipe="paper", epochs=2), 3).train(start, samples, seed=0)
    assert scaler.get_scale() == 2.0**10
    np.testing.assert_allclose(found["head.weight"], expected["head.weight"], atol=1e-4)


@pytest.fixture
def new_hardware():
    hardware._choose.cache_clear()
    yield
    hardware._choose.cache_clear()


def test_bfloat16_is_chosen_by_model_and_cached_apart(monkeypatch, new_hardware, own_cache):
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: True)
    depthwise = settings_of("efficientnet_b1", precision="auto")
    assert hardware.choose_hardware(depthwise) == ("cpu", "float32")
    features = {}
    for precision in "float32", "auto":
        learner = make_learner(settings_of("resnet10t", train="head", precision=precision), 3)
        features[learner.hardware.precision] = learner.prepare(tinted(2)).read()
    error = np.linalg.norm(features["bfloat16"] - features["float32"])
    assert 0 < error < 0.05 * np.linalg.norm(features["float32"])


def test_a_driver_without_a_device_is_never_passed_over_in_silence(
    monkeypatch, new_hardware, caplog
):
    monkeypatch.setattr(hardware, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(hardware.log, "handlers", [caplog.handler])
    assert hardware.choose_hardware(settings_of(device="auto")).device == "cpu"
    assert "NVIDIA driver, but torch finds no CUDA device" in caplog.text
    with pytest.raises(TaskError, match="finds no CUDA device"):
        hardware.choose_hardware(settings_of(device="cuda"))


@pytest.mark.parametrize(
    ("sides", "options", "left"),
    [
        ((1, 1), {"kernel_size": 3, "padding": 1}, (1, 1)),
        ((2, 1), {"kernel_size": 3, "padding": 1, "stride": 2}, (2, 1)),
        ((2, 2), {"kernel_size": 1, "stride": 2, "bias": False}, (1, 1)),
        ((2, 2), {"kernel_size": 5, "padding": 2, "stride": 2}, (2, 2)),
        ((2, 2), {"kernel_size": 3, "padding": 1}, (3, 3)),
        ((1, 1), {"kernel_size": 3, "padding": 1, "groups": 2}, (3, 3)),
        ((1, 1), {"kernel_size": 3, "padding": 2, "dilation": 2}, (3, 3)),
        ((1, 1), {"kernel_size": 3, "padding": 1, "padding_mode": "replicate"}, (3, 3)),
        ((1, 1), {"kernel_size": 3, "padding": "same"}, (3, 3)),
    ],
)
def test_only_taps_that_meet_nothing_but_zeros_are_cut(sides, options, left):
    torch.manual_seed(0)
    net, maps = torch.nn.Sequential(torch.nn.Conv2d(4, 6, **options)), torch.randn(3, 4, *sides)
    with (layers := OnePixelLayers()).watch(net):
        expected = net(maps)
    layers.replace(net)
    assert net[0].weight.shape[2:] == left
    torch.testing.assert_close(net(maps), expected)
