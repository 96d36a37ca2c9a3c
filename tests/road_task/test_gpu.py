"""Full training on a GPU, against the same training on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from road_task import full
from road_task.full import FullLearner
from road_task.hardware import Hardware
from road_task.learner import logits
from tests.road_task.test_full import settings_of, tinted

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")


def change(start, trained):
    return np.concatenate([(trained[name] - start[name]).ravel() for name in start], dtype=float)


@pytest.mark.parametrize("recipe", ["finetune", "paper"])
@pytest.mark.parametrize("model", ["tiny_cnn", "resnet18", "deit_tiny"])
def test_clients_that_share_the_gpu_end_where_the_cpu_does(model, recipe):
    values = {"recipe": recipe, "batch_size": 8, "epochs": 2, "learning_rate": 1e-4}
    cpu, gpu = (FullLearner(settings_of(model, device=d, **values), 3) for d in ("cpu", "cuda"))
    samples = tinted(40)
    start = cpu.initial(0, samples)
    clients = [samples.take(slice(at, at + size)) for at, size in enumerate([21, 16, 22, 21] * 2)]
    with ThreadPoolExecutor(4) as pool:
        trained = list(pool.map(lambda own: gpu.train(start, own, seed=0), clients))
    for own, found in zip(clients, trained, strict=True):
        expected = change(start, cpu.train(start, own, seed=0))
        assert np.linalg.norm(change(start, found) - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_learns(monkeypatch, precision):
    monkeypatch.setattr(full, "choose_hardware", lambda _: Hardware("cuda", precision))
    learner, samples = FullLearner(settings_of(), 3), tinted(60)
    trained = learner.train(learner.initial(0, samples), samples, seed=0)
    assert (logits(learner, trained, samples).argmax(axis=1) == samples.labels).all()
