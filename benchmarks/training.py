"""Local training and features, against a bare channels-last loop. It needs no Flower."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from benchmarks.measure import MODELS, Bench, Result, Unmeasured, alignment, in_turn, timed
from benchmarks.stock_model import StockModel
from road_task.data.samples import Samples
from road_task.hardware import cores, cpu_has_bfloat16
from road_task.learner import make_learner
from road_task.settings import TrainingSettings
from road_task.weights import Weights

CLASSES, LEAST_ALIGNMENT, MOST_ERROR = 6, 0.9, 0.1


def _tinted(count: int, side: int) -> Samples:
    """Noise with a tint for each class. It is symmetric, so that mirroring changes nothing."""
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=count)
    half = rng.integers(128, size=(count, side, side // 2, 3), dtype=np.uint8)
    half += rng.integers(128, size=(CLASSES, 1, 1, 3), dtype=np.uint8)[labels]
    pixels = np.concatenate([half, half[:, :, ::-1]], axis=2)
    return Samples(pixels, np.arange(count), labels, np.arange(count))


def compare_training(
    settings: TrainingSettings, clients: int, count: int, target: float, repeats: int = 3
) -> Result:
    """`clients` train one after the other, each on `count` images, from the same weights."""
    device, samples = settings.device, _tinted(count, settings.side)
    learner = make_learner(settings, CLASSES, threads=cores())
    start = learner.initial(0, samples)
    net, pixels = StockModel(settings, CLASSES, device), torch.from_numpy(samples.read())
    # On a CPU the peer's images are ready. To a GPU each client must bring its own.
    ready = net.normalise(pixels) if device == "cpu" else None

    def ours(size: int) -> Weights:
        return learner.train(start, samples.take(slice(size)), seed=0)

    def bare(size: int) -> Weights:
        net.load(start)
        images = net.normalise(pixels[:size]) if ready is None else ready
        net.fit(images, torch.from_numpy(samples.labels[:size]).to(device), seed=0)
        return net.weights()

    def turn(train: Callable[[int], Weights]) -> tuple[float, object]:
        return timed(lambda: [len(train(count)) for _ in range(clients)], device == "cuda")

    # The warm-up is also the check. It is short, since rounding differences grow with each step.
    few = min(count, 32)
    cosine = alignment(start, ours(few), bare(few))
    (seconds, _), (theirs, _) = in_turn(repeats, lambda: turn(ours), lambda: turn(bare))
    where = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    detail = f"{seconds:.2f} s in {learner.hardware.precision} against {theirs:.2f} s on {where}"
    detail += f"; cosine of the changes {cosine:.3f}"
    name = f"training {settings.model} on {device}, recipe {settings.recipe}"
    return Result(name, theirs / seconds, target, detail, cosine > LEAST_ALIGNMENT)


def compare_features(settings: TrainingSettings, count: int, target: float) -> Result:
    samples, learner = _tinted(count, settings.side), make_learner(settings, CLASSES)
    net = StockModel(settings, CLASSES)
    net.load(start := learner.initial(0, samples))
    images = net.normalise(torch.from_numpy(samples.read()))

    def ours() -> tuple[float, np.ndarray]:
        torch.set_num_threads(1)
        return timed(lambda: learner.features(start, samples))

    def bare() -> tuple[float, np.ndarray]:
        torch.set_num_threads(cores())
        return timed(lambda: net.in_batches(net.backbone, images).numpy())

    (seconds, found), (theirs, expected) = in_turn(3, ours, bare)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    detail = f"{seconds:.2f} s in {learner.hardware.precision} against {theirs:.2f} s"
    detail += f"; they differ by {error:.2%}"
    name = f"features of {settings.model}"
    return Result(name, theirs / seconds, target, detail, error < MOST_ERROR)


def settings_of(model: str, side: int, **values: object) -> TrainingSettings:
    # With random weights, the usual rate would make any two runs drift apart at once.
    usual = {"model": model, "weights": "random", "learning_rate": 1e-5, "image_size": side}
    return TrainingSettings.model_validate(usual | values)


def local(bench: Bench) -> Iterator[Result]:
    side, count, target = *bench.size((224, 64), (64, 8)), 2 if cpu_has_bfloat16() else 1
    for model in MODELS:
        settings = settings_of(model, side, device="cpu", epochs=1)
        yield compare_training(settings, 1, count, target)
        yield compare_features(settings, count, target)


def gpu(bench: Bench) -> Iterator[Result]:
    """The paper's round: 20 clients, 588 images each, 3 epochs, 224 px."""
    if not torch.cuda.is_available():
        raise Unmeasured("torch finds no CUDA device")
    side, clients, count = bench.size((224, 20, 588), (64, 2, 64))
    for recipe in "paper", "finetune":
        for model in MODELS:
            settings = settings_of(model, side, device="cuda", recipe=recipe)
            yield compare_training(settings, clients, count, target=2)
