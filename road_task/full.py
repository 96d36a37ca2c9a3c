"""Training every layer, with torch."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch

from road_task.data.samples import Samples
from road_task.errors import TaskError, check_finite
from road_task.hardware import choose_hardware, cores
from road_task.initial_weights import initial_network
from road_task.local_training import LocalTraining, autocast
from road_task.models import Classifier
from road_task.one_pixel import OnePixelLayers
from road_task.settings import TrainingSettings
from road_task.weights import FEATURE_MEAN, HEAD, Weights

_GLOBAL_RANDOMNESS = threading.RLock()
_PIXELS_IN_A_PASS = 16 * 224 * 224
_PIXELS_FOR_STATISTICS = 128 * 224 * 224


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with _GLOBAL_RANDOMNESS:
        torch.manual_seed(seed)
        yield


class FullLearner:
    """Keeps one network for each call in progress, however many clients share the learner."""

    backbone: Path | None = None

    def __init__(self, settings: TrainingSettings, classes: int, threads: int = 1) -> None:
        self._settings, self._classes, self.hardware = settings, classes, choose_hardware(settings)
        self.on_cuda = cuda = self.hardware.device == "cuda"
        # Sums split over threads round differently, so simulations give each client one thread.
        torch.set_num_threads(threads)
        self.workers = 1 if cuda else max(1, cores() // threads)
        self._passes = ThreadPoolExecutor(self.workers)
        self.pass_size = min(
            256, max(1, _PIXELS_IN_A_PASS * (8 if cuda else 1) // settings.side**2)
        )
        self._idle: list[Classifier] = []
        self._trainings: dict[tuple[Classifier, bool], LocalTraining] = {}
        self._one_pixel = OnePixelLayers()
        self._draws_randomly = self._probe()

    def initial(self, seed: int, samples: Samples | None = None) -> Weights:
        settings = self._settings
        with _seeded(seed):
            net = initial_network(settings, self._classes)
            if settings.recipe == "paper":
                return net.get_weights()
            if samples:
                count = max(8, _PIXELS_FOR_STATISTICS // settings.side**2)
                samples = samples.take(
                    np.random.default_rng(seed).permutation(len(samples))[:count]
                )
            if samples and settings.from_scratch:
                net.zero_residual_branches()
                net.measure_statistics(torch.from_numpy(samples.read()))
        weights = net.get_weights()
        if samples:
            weights[FEATURE_MEAN] = self.features(weights, samples).mean(axis=0)
        # No gradient passes an output layer of zeros, so that layer learns before the backbone.
        return weights | {name: np.zeros_like(weights[name]) for name in HEAD}

    def prepare(self, images: Samples) -> Samples:
        return images

    def train(
        self, weights: Weights, samples: Samples, seed: int, frozen_head: bool = False
    ) -> Weights:
        with (
            self._network(weights) as net,
            _seeded(seed) if self._draws_randomly else nullcontext(),
        ):
            if (net, frozen_head) not in self._trainings:
                self._trainings[net, frozen_head] = LocalTraining(
                    net, self._settings, self.hardware, frozen_head
                )
            self._trainings[net, frozen_head].run(samples, seed)
            trained = net.get_weights()
        check_finite(trained, self._settings.learning_rate)
        return weights | self._one_pixel.restore(trained, weights)

    def features(self, weights: Weights, samples: Samples) -> np.ndarray:
        parts = [slice(at, at + self.pass_size) for at in range(0, len(samples), self.pass_size)]
        with self._network(weights) as net:
            net.eval()

            def run(part: slice) -> np.ndarray:
                images = torch.from_numpy(samples.read(part)).to(self.hardware.device)
                with torch.inference_mode(), autocast(self.hardware):
                    return net.features(images).float().cpu().numpy()

            results = list((self._passes.map if len(parts) > 1 else map)(run, parts))
            return np.concatenate(results or [np.empty((0, net.head.in_features), np.float32)])

    @contextmanager
    def _network(self, weights: Weights) -> Iterator[Classifier]:
        with _GLOBAL_RANDOMNESS:
            if not self._idle:
                self._enlist(Classifier(self._settings, self._classes))
            net = self._idle.pop()
        try:
            net.set_weights(self._one_pixel.cut(weights))
            yield net
        finally:
            self._idle.append(net)

    def _enlist(self, net: Classifier) -> None:
        self._one_pixel.replace(net)
        net.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._idle.append(net)

    def _probe(self) -> bool:
        """Try a pass. True if it draws from torch's one generator (dropout): calls then queue."""
        settings = self._settings
        with _GLOBAL_RANDOMNESS, torch.no_grad():
            net = Classifier(settings, self._classes)
            before = torch.get_rng_state()
            try:
                with self._one_pixel.watch(net):
                    net(torch.zeros(2, settings.side, settings.side, 3))
            except (RuntimeError, AssertionError) as error:
                raise TaskError(
                    f"{settings.model} cannot take images of {settings.side} px: {error}"
                ) from error
            self._enlist(net)
            return not torch.equal(before, torch.get_rng_state())
