"""The same network and optimiser, as one writes them with torch alone."""

from collections import OrderedDict
from collections.abc import Iterable

import torch
from torch import nn

from road_task.models import Classifier
from road_task.settings import TrainingSettings


def network(
    settings: TrainingSettings, classes: int
) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    """A network with our names for its arrays, and the mean and spread of pixels from 0 to 1."""
    ours = Classifier(settings, classes)
    layers = nn.Sequential(OrderedDict(backbone=ours.backbone, head=ours.head))
    return layers, ours.pixel_mean / 255, ours.pixel_std / 255


def train(
    net: nn.Module, batches: Iterable[list[torch.Tensor]], settings: TrainingSettings, device: str
) -> None:
    optimiser = torch.optim.SGD(net.parameters(), settings.learning_rate, settings.momentum)
    net.train()
    for images, labels in batches:
        if len(labels) > 1:  # BatchNorm can refuse a single image
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(images.to(device)), labels.to(device)).backward()
            optimiser.step()
