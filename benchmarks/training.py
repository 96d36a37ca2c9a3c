"""Local training, against a bare torch loop on tensors in memory. It needs no Flower."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from benchmarks import stock_model
from benchmarks.measure import MODELS, Bench, Result, Unmeasured, alignment, in_turn, timed
from road_task.data.samples import Samples
from road_task.learner import Weights, cores, make_learner
from road_task.minibatches import batches
from road_task.settings import TrainingSettings

CLASSES, LEAST_ALIGNMENT = 6, 0.9


def _compare(settings: TrainingSettings, clients: int, count: int, target: float) -> Result:
    """`clients` train one after the other, each on `count` images, from the same weights."""
    rng, device = np.random.default_rng(0), settings.device
    labels = rng.integers(CLASSES, size=count)
    tints = rng.integers(128, size=(CLASSES, 1, 1, 3), dtype=np.uint8)  # something to learn
    pixels = rng.integers(128, size=(count, settings.side, settings.side, 3), dtype=np.uint8)
    pixels += tints[labels]
    samples = Samples(pixels, np.arange(count), labels, np.arange(count))
    learner = make_learner(settings, CLASSES, threads=cores())
    start = learner.initial(seed=0)

    net, mean, std = stock_model.network(settings, CLASSES)
    images = ((torch.from_numpy(pixels) / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()
    state, targets = {n: torch.from_numpy(a) for n, a in start.items()}, torch.from_numpy(labels)
    net.to(device)

    def ours(size: int) -> Weights:
        return learner.train(start, samples.take(slice(size)), seed=0)

    def bare(size: int) -> Weights:
        net.load_state_dict(state)
        steps = ([images[batch], targets[batch]] for batch in batches(size, settings, seed=0))
        stock_model.train(net, steps, settings, device)
        return {name: value.cpu().numpy().copy() for name, value in net.state_dict().items()}

    def turn(train: Callable[[int], Weights]) -> tuple[float, object]:
        return timed(lambda: [len(train(count)) for _ in range(clients)], device == "cuda")

    # The warm-up is also the check. It is short, since rounding differences grow with each step.
    cosine = alignment(start, ours(min(count, 16)), bare(min(count, 16)))
    (seconds, _), (theirs, _) = in_turn(3, lambda: turn(ours), lambda: turn(bare))
    where = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    detail = (
        f"{seconds:.2f} s against {theirs:.2f} s on {where}; cosine of the changes {cosine:.3f}"
    )
    name = f"training {settings.model} on {device}"
    return Result(name, theirs / seconds, target, detail, cosine > LEAST_ALIGNMENT)


def _settings(bench: Bench, model: str, device: str, epochs: int) -> TrainingSettings:
    # With random weights, the paper's rate would make any two runs drift apart at once.
    values = {"weights": "random", "learning_rate": 1e-5, "image_size": bench.size(224, 64)}
    return TrainingSettings(model=model, device=device, epochs=epochs, **values)


def local(bench: Bench) -> Iterator[Result]:
    for model in MODELS:
        yield _compare(_settings(bench, model, "cpu", 1), 1, bench.size(64, 8), target=1)


def gpu(bench: Bench) -> Iterator[Result]:
    """The paper's round: 20 clients, 588 images each, 3 epochs, 224 px."""
    if not torch.cuda.is_available():
        raise Unmeasured("torch finds no CUDA device")
    for model in MODELS:
        yield _compare(_settings(bench, model, "cuda", 3), *bench.size((20, 588), (2, 64)), 3)
