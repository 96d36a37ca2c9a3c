"""The same networks and recipes, as a practised user writes them with torch alone."""

from collections import OrderedDict
from typing import Self

import numpy as np
import torch
from torch import nn

from road_task.local_training import BIAS_RATE, MOST_GRADIENT_NORM, POLYAK_FACTOR, WEIGHT_RATE
from road_task.minibatches import batches
from road_task.models import Classifier
from road_task.settings import TrainingSettings
from road_task.weights import FEATURE_MEAN, Weights


class StockModel(nn.Sequential):
    """A channels-last network with our names for its arrays. It takes normalised images."""

    def __init__(self, settings: TrainingSettings, classes: int, device: str = "cpu") -> None:
        ours = Classifier(settings, classes)
        super().__init__(OrderedDict(backbone=ours.backbone, head=ours.head))
        self.settings, self.device, self.batch_norms = settings, device, ours.batch_norms
        self.finetune = settings.recipe == "finetune"
        self.mean, self.std = ours.pixel_mean.to(device), ours.pixel_std.to(device)
        self.to(device, memory_format=torch.channels_last)

    def normalise(self, pixels: torch.Tensor) -> torch.Tensor:
        return ((pixels.to(self.device) - self.mean) / self.std).permute(0, 3, 1, 2)

    def load(self, weights: Weights) -> None:
        state = {name: torch.from_numpy(array) for name, array in weights.items()}
        self.centre = state.pop(FEATURE_MEAN, torch.zeros(self.head.in_features)).to(self.device)
        self.load_state_dict(state)

    def weights(self) -> Weights:
        return {name: value.cpu().clone().numpy() for name, value in self.state_dict().items()}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.batch_norms:
            layer.train(mode and not self.finetune)
        return self

    def loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """In float32 on a CPU, and in mixed precision on a GPU."""
        if self.finetune:
            mirrored = torch.rand(len(labels), 1, 1, 1, device=self.device) < 0.5
            images = torch.where(mirrored, images.flip(3), images)
        with torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda"):
            features = self.backbone(images).float()
        loss = nn.functional.cross_entropy(self.head(features), labels)
        self.features, self.last_loss = features.detach(), loss.detach()
        return loss

    def optimiser(self) -> torch.optim.SGD:
        rate, momentum = self.settings.learning_rate, self.settings.momentum
        optimiser = torch.optim.SGD(self.parameters(), rate, momentum, fused=self.device == "cuda")
        if self.finetune:
            optimiser.register_step_pre_hook(self._rescale)
        return optimiser

    def _rescale(self, *_: object) -> None:
        parameters, rate = list(self.backbone.parameters()), self.settings.learning_rate
        norm = nn.utils.get_total_norm([each.grad for each in parameters]) + 1e-12
        longest = (POLYAK_FACTOR * self.last_loss / rate / norm).clamp(max=MOST_GRADIENT_NORM)
        nn.utils.clip_grads_with_norm_(parameters, longest, norm)
        variance = (self.features - self.centre).square().sum(1).mean()
        weight, bias = self.head.weight.grad, self.head.bias.grad
        weight.sub_(bias.outer(self.centre)).mul_(WEIGHT_RATE / rate / (variance + 1))
        bias.mul_(BIAS_RATE / rate).sub_(weight @ self.centre)

    def fit(self, images: torch.Tensor, labels: torch.Tensor, seed: int) -> None:
        """One client's local training."""
        optimiser, steps = self.train().optimiser(), [*batches(len(labels), self.settings, seed)]
        order = torch.from_numpy(np.concatenate(steps)).to(self.device)
        for batch in order.split(list(map(len, steps))):
            if len(batch) > 1 or self.finetune:  # BatchNorm can refuse a single image
                optimiser.zero_grad()
                self.loss(images[batch], labels[batch]).backward()
                optimiser.step()

    def balanced(self, images: torch.Tensor, labels: torch.Tensor) -> float:
        """The mean of the classes' recalls."""
        right = self.in_batches(self, images).argmax(1) == labels
        return (labels.bincount(right.float()) / labels.bincount()).mean().item()

    @torch.inference_mode()
    def in_batches(self, layers: nn.Module, images: torch.Tensor) -> torch.Tensor:
        """The output of `layers`, which are this network or its backbone."""
        self.eval()
        return torch.cat([layers(batch) for batch in images.split(64)])
