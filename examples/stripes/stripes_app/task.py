"""The data and the model. A model is a PyTorch state dict."""

from collections.abc import Mapping

import numpy as np
import torch
from flwr.app import ArrayRecord
from torch import nn

Data = tuple[torch.Tensor, np.ndarray]
CLASSES, SIDE = 4, 10


def _draw(labels: np.ndarray, rng: np.random.Generator) -> Data:
    """Stripes at about 0, 45, 90 or 135 degrees, so that neighbouring classes overlap a little."""
    angles = rng.normal(labels, 0.22)[:, None, None] * np.pi / CLASSES
    rows, columns = np.mgrid[:SIDE, :SIDE]
    along = 1.3 * (rows * np.cos(angles) + columns * np.sin(angles))
    stripes = np.sin(along + rng.uniform(0, 2 * np.pi, angles.shape))
    return torch.tensor(rng.normal(stripes, 0.7)[:, None], dtype=torch.float32), labels


def server_data(seed: int, split: str) -> Data:
    """40 validation or 500 test images of each class."""
    each = {"validation": 40, "test": 500}[split]
    return _draw(np.arange(each * CLASSES) % CLASSES, np.random.default_rng([seed, 0, each]))


def node_data(seed: int, node: int) -> Data:
    """A node's 160 images, in a mix of classes of its own."""
    rng = np.random.default_rng([seed, 1, node])
    return _draw(rng.choice(CLASSES, 160, p=rng.dirichlet(np.ones(CLASSES))), rng)


def _network(model: Mapping | None = None) -> nn.Module:
    net = nn.Sequential(
        nn.Conv2d(1, 12, 5, bias=False),
        nn.BatchNorm2d(12),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(12, CLASSES),
    )
    if model:
        net.load_state_dict({name: torch.as_tensor(array) for name, array in model.items()})
    return net


def initial_model(seed: int) -> dict[str, torch.Tensor]:
    torch.manual_seed(seed)
    return _network().state_dict()


@torch.no_grad()
def logits(model: Mapping, images: torch.Tensor) -> torch.Tensor:
    return _network(model).eval()(images)


def train(model: Mapping, data: Data, seed: int) -> dict[str, torch.Tensor]:
    """One epoch of SGD on the cross-entropy."""
    (images, labels), net = data, _network(model)
    optimiser = torch.optim.SGD(net.parameters(), lr=0.2, momentum=0.9)
    for batch in np.split(np.random.default_rng(seed).permutation(len(labels)), 5):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(images[batch]), torch.tensor(labels[batch])).backward()
        optimiser.step()
    return net.state_dict()


def predict(arrays: ArrayRecord, images: torch.Tensor) -> np.ndarray:
    return logits(arrays.to_torch_state_dict(), images).argmax(dim=1).numpy()
