"""The same networks and recipes, as a practised user writes them with torch alone."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence

import torch
from torch import nn

from road_task.local_training import BIAS_RATE, MOST_GRADIENT_NORM, WEIGHT_RATE
from road_task.models import Classifier
from road_task.settings import TrainingSettings
from road_task.weights import FEATURE_MEAN, Weights


class StockModel(nn.Sequential):
    """A channels-last network with our names for its arrays. It takes normalised images."""

    def __init__(self, settings: TrainingSettings, classes: int, device: str = "cpu") -> None:
        ours = Classifier(settings, classes)
        super().__init__(OrderedDict(backbone=ours.backbone, head=ours.head))
        self.settings, self.device, self.batch_norms = settings, device, ours.batch_norms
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

    def fit(self, batches: Iterable[Sequence[torch.Tensor]]) -> None:
        """Local training: in float32 on a CPU, and in mixed precision with fused SGD on a GPU."""
        settings, cuda = self.settings, self.device == "cuda"
        rate, finetune = settings.learning_rate, settings.recipe == "finetune"
        optimiser = torch.optim.SGD(self.parameters(), rate, settings.momentum, fused=cuda)
        self.train()
        for layer in self.batch_norms:
            layer.train(not finetune)
        for images, labels in batches:
            if len(labels) == 1 and not finetune:  # BatchNorm can refuse a single image
                continue
            if finetune:
                mirrored = torch.rand(len(labels), 1, 1, 1, device=self.device) < 0.5
                images = torch.where(mirrored, images.flip(3), images)
            optimiser.zero_grad()
            with torch.autocast(self.device, torch.bfloat16, enabled=cuda):
                features = self.backbone(images).float()
            nn.functional.cross_entropy(self.head(features), labels).backward()
            if finetune:
                nn.utils.clip_grad_norm_(self.backbone.parameters(), MOST_GRADIENT_NORM)
                variance = (features.detach() - self.centre).square().sum(1).mean()
                weight, bias = self.head.weight.grad, self.head.bias.grad
                weight.sub_(bias.outer(self.centre)).mul_(WEIGHT_RATE / rate / (variance + 1))
                bias.mul_(BIAS_RATE / rate).sub_(weight @ self.centre)
            optimiser.step()

    @torch.inference_mode()
    def in_batches(self, layers: nn.Module, images: torch.Tensor) -> torch.Tensor:
        """The output of `layers`, which are this network or its backbone."""
        self.eval()
        return torch.cat([layers(batch) for batch in images.split(64)])
