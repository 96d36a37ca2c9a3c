"""Training every layer, with torch."""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from road_task.class_token import finish_class_token_only
from road_task.data.samples import Samples
from road_task.errors import TaskError
from road_task.hardware import choose_hardware, cores
from road_task.minibatches import batches
from road_task.models import Classifier
from road_task.one_pixel import OnePixelLayers
from road_task.settings import TrainingSettings
from road_task.sgd import CpuSgd
from road_task.weights import Weights

_GLOBAL_RANDOMNESS = threading.RLock()
_PIXELS_IN_A_PASS = 16 * 224 * 224


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with _GLOBAL_RANDOMNESS:
        torch.manual_seed(seed)
        yield


class FullLearner:
    """Keeps one network for each call in progress, however many clients share the learner."""

    backbone: Path | None = None

    def __init__(self, settings: TrainingSettings, classes: int, threads: int = 1) -> None:
        self.hardware = choose_hardware(settings)
        cuda = self.hardware.device == "cuda"
        # Sums split over threads round differently, so simulations give each client one thread.
        torch.set_num_threads(threads)
        self._settings, self._classes, self.on_cuda = settings, classes, cuda
        self._device = torch.device("cuda" if cuda else "cpu")
        self._half = getattr(torch, self.hardware.precision)
        self.workers = 1 if cuda else max(1, cores() // threads)
        self._passes = ThreadPoolExecutor(self.workers)
        self.pass_size = min(
            256, max(1, _PIXELS_IN_A_PASS * (8 if cuda else 1) // settings.side**2)
        )
        self._idle: list[Classifier] = []
        self._one_pixel = OnePixelLayers()
        self._draws_randomly = self._probe()

    def initial(self, seed: int, samples: Samples | None = None) -> Weights:
        with _seeded(seed):
            return Classifier(self._settings, self._classes, initialise=True).get_weights()

    def prepare(self, images: Samples) -> Samples:
        return images

    def train(
        self, weights: Weights, samples: Samples, seed: int, frozen_head: bool = False
    ) -> Weights:
        settings = self._settings
        images = torch.from_numpy(samples.read()) if len(samples) <= 4096 else None
        images = None if images is None else images.to(self._device)
        labels = torch.from_numpy(samples.labels.astype(np.int64)).to(self._device)
        scaler = torch.amp.GradScaler(enabled=self.on_cuda and self._half == torch.half)
        # Without BatchNorm, parts of a batch add up to its gradient, and fit a processor's cache.
        whole = self.on_cuda or any(name.endswith("running_var") for name in weights)
        at_once = settings.batch_size if whole else self.pass_size
        with (
            self._network(weights) as net,
            _seeded(seed) if self._draws_randomly else nullcontext(),
        ):
            parameters = list((net.backbone if frozen_head else net).parameters())
            sgd: Any = partial(torch.optim.SGD, fused=True) if self.on_cuda else CpuSgd
            optimiser = sgd(parameters, settings.learning_rate, settings.momentum)
            net.train()
            for batch in batches(len(samples), settings, seed):
                # BatchNorm cannot take statistics from one image, and then uses its stored ones.
                if net.training != (len(batch) > 1):
                    net.train(len(batch) > 1)
                for part in np.array_split(batch, math.ceil(len(batch) / at_once)):
                    chosen = torch.from_numpy(part).to(self._device, non_blocking=True)
                    inputs = self._read(samples, part) if images is None else images[chosen]
                    with self._autocast():
                        loss = torch.nn.functional.cross_entropy(net(inputs), labels[chosen])
                    scaler.scale(loss * (len(part) / len(batch))).backward(inputs=parameters)
                scaler.step(optimiser)
                scaler.update()
                optimiser.zero_grad()
            return self._one_pixel.restore(net.get_weights(), weights)

    def features(self, weights: Weights, samples: Samples) -> np.ndarray:
        parts = [slice(at, at + self.pass_size) for at in range(0, len(samples), self.pass_size)]
        with self._network(weights) as net:
            net.eval()

            def run(part: slice) -> np.ndarray:
                with torch.inference_mode(), self._autocast():
                    return net.features(self._read(samples, part)).float().cpu().numpy()

            results = list((self._passes.map if len(parts) > 1 else map)(run, parts))
            return np.concatenate(results or [np.empty((0, net.head.in_features), np.float32)])

    def _autocast(self) -> AbstractContextManager:
        return torch.autocast(self._device.type, self._half, enabled=self._half != torch.float32)

    def _read(self, samples: Samples, positions: np.ndarray | slice) -> torch.Tensor:
        return torch.from_numpy(samples.read(positions)).to(self._device)

    @contextmanager
    def _network(self, weights: Weights) -> Iterator[Classifier]:
        with _GLOBAL_RANDOMNESS:
            if not self._idle:
                self._enlist(Classifier(self._settings, self._classes))
            net = self._idle.pop()
        net.set_weights(self._one_pixel.cut(weights))
        try:
            yield net
        finally:
            self._idle.append(net)

    def _enlist(self, net: Classifier) -> None:
        self._one_pixel.replace(net)
        finish_class_token_only(net.backbone)
        net.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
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
