"""One client's training of every layer, by either recipe. docs/training.md gives the reasons."""

import math
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import nn

from road_task.data.samples import Samples
from road_task.hardware import Hardware
from road_task.minibatches import batches
from road_task.models import Classifier
from road_task.settings import TrainingSettings
from road_task.sgd import Sgd

MOST_GRADIENT_NORM = 2.0
"""In fine-tuning, a longer gradient of the backbone is shortened to this."""
POLYAK_FACTOR = 0.1
"""In fine-tuning, the most of a batch's loss that the backbone's step removes, to first order."""
WEIGHT_RATE = 8.0
"""In fine-tuning, the output weights' learning rate times the total variance of the features."""
BIAS_RATE = 0.16
"""In fine-tuning, the learning rate of the output biases."""
PIXELS_IN_A_PART = 4 * 224 * 224
"""Where BatchNorm does not need a batch whole, float32 takes it in parts of this size a thread."""

_IMAGES_ON_DEVICE = 4096


def autocast(hardware: Hardware) -> AbstractContextManager:
    """A context in which convolutions and products have the chosen precision."""
    mixed = hardware.precision != "float32"
    dtype = getattr(torch, hardware.precision) if mixed else None
    return torch.autocast(hardware.device, dtype, enabled=mixed)


class LocalTraining:
    """Trains `net` in place, for one client after another."""

    def __init__(
        self, net: Classifier, settings: TrainingSettings, hardware: Hardware, frozen_head: bool
    ) -> None:
        self._net, self._settings, self._hardware = net, settings, hardware
        self._finetune = settings.recipe == "finetune"
        self._backbone = list(net.backbone.parameters())
        self._parameters = self._backbone if frozen_head else list(net.parameters())
        self._sgd = Sgd(self._parameters, settings.learning_rate, settings.momentum)
        # It lasts from client to client, as the steps that it skips to find its scale are lost.
        scaled = hardware.precision == "float16"
        self._scaler = torch.amp.GradScaler(hardware.device, init_scale=2.0**10, enabled=scaled)
        needs_batch = net.batch_norms and not self._finetune
        in_parts = hardware == ("cpu", "float32") and not needs_batch
        pixels = PIXELS_IN_A_PART * torch.get_num_threads()
        self._part_size = max(1, pixels // settings.side**2) if in_parts else None

    def run(self, samples: Samples, seed: int) -> None:
        """Equation 1: some epochs of SGD on `samples`."""
        device, steps = self._hardware.device, list(batches(len(samples), self._settings, seed))
        if not steps:
            return
        sizes, order = list(map(len, steps)), np.concatenate(steps)
        mirror = np.random.default_rng([seed, 1]).random((len(order), 1, 1, 1)) < 0.5
        positions, labels, mirrored = (
            torch.from_numpy(values).to(device).split(sizes)
            for values in (order, samples.labels[order].astype(np.int64), mirror)
        )
        resident = device == "cuda" and len(samples) <= _IMAGES_ON_DEVICE
        table = torch.from_numpy(samples.read()).to(device) if resident else None
        self._sgd.reset()
        for at, batch in enumerate(steps):
            if table is None:
                images = torch.from_numpy(samples.read(batch)).to(device)
            else:
                images = table[positions[at]]
            if self._finetune:
                images = torch.where(mirrored[at], images.flip(2), images)
            if not at or (sizes[at] > 1) != (sizes[at - 1] > 1):
                self._set_mode(sizes[at])
            self._step(images, labels[at])

    def _set_mode(self, batch_size: int) -> None:
        # BatchNorm cannot take statistics from one image, and then uses its stored ones.
        self._net.train(self._finetune or batch_size > 1)
        if self._finetune:
            for layer in self._net.batch_norms:
                layer.eval()

    def _step(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        parts = math.ceil(len(labels) / self._part_size) if self._part_size else 1
        loss, variance = sum(  # type: ignore[misc]
            self._add_gradient(*part, len(labels))
            for part in zip(images.chunk(parts), labels.chunk(parts), strict=True)
        )
        self._scaler.unscale_(self._sgd)  # type: ignore[arg-type]
        if self._finetune:
            self._rescale_gradients(loss, variance)
        self._scaler.step(self._sgd)  # type: ignore[arg-type]
        self._scaler.update()
        self._sgd.zero_grad()

    def _add_gradient(self, images: torch.Tensor, labels: torch.Tensor, total: int) -> torch.Tensor:
        """Add one part's gradient. Returns its shares of the loss and of the features' variance."""
        with autocast(self._hardware):
            features = self._net.features(images).float()
        loss = nn.functional.cross_entropy(self._net.head(features), labels, reduction="sum")
        self._scaler.scale(loss / total).backward(inputs=self._parameters)
        variance = (features.detach() - self._net.feature_running_mean).square().sum()
        return torch.stack([loss.detach(), variance]) / total

    def _rescale_gradients(self, loss: torch.Tensor, variance: torch.Tensor) -> None:
        """Bound the backbone's step, and take the output layer's as if features were centred."""
        gradients = [each.grad for each in self._backbone if each.grad is not None]
        norm = torch.stack(torch._foreach_norm(gradients)).norm() + 1e-12
        rate = self._settings.learning_rate
        longest = (POLYAK_FACTOR * loss / rate / norm).clamp(max=MOST_GRADIENT_NORM)
        torch._foreach_mul_(gradients, (longest / norm).clamp(max=1))
        weight, bias = self._net.head.weight.grad, self._net.head.bias.grad
        if weight is not None and bias is not None:
            centre = self._net.feature_running_mean
            weight -= bias.outer(centre)
            weight *= WEIGHT_RATE / rate / (variance + 1)
            bias *= BIAS_RATE / rate
            bias -= weight @ centre
