"""The classifiers: any timm backbone, or a tiny CNN, under one linear output layer."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from defend_common.spelling import did_you_mean
from road_task.errors import TaskError
from road_task.learner import Weights
from road_task.settings import TrainingSettings

TIMM_NAMES = {
    "resnet18": "resnet18.tv_in1k",
    "efficientnet_b1": "efficientnet_b1.ra4_e3600_r240_in1k",
    "deit_tiny": "deit_tiny_patch16_224.fb_in1k",
}
TINY_WIDTHS = (16, 32, 64)


class Classifier(nn.Module):
    """Maps images (count x side x side x 3, RGB from 0 to 255) to logits."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, settings: TrainingSettings, classes: int, initialise: bool = False) -> None:
        """Build the network. `initialise` gives its backbone the weights that `settings` name."""
        super().__init__()
        source = settings.weights if initialise else "random"
        if source not in ("pretrained", "random") and not Path(source).is_file():
            raise TaskError(f"weights must be pretrained, random or a file, and {source} is none")
        if settings.model == "tiny_cnn":
            self.backbone, width = _tiny_cnn(source), TINY_WIDTHS[-1]
            config = {"mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25)}
        else:
            backbone = _timm_backbone(settings, source)
            self.backbone, config = backbone, vars(backbone)["pretrained_cfg"]
            width = getattr(backbone, "head_hidden_size", None) or vars(backbone)["num_features"]
        self.head = nn.Linear(width, classes)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(config[name]), persistent=False)

    def features(self, images: torch.Tensor) -> torch.Tensor:
        """The input of the output layer."""
        # With constants for a whole row of pixels, the processor takes many values at a time.
        mean, std = (values.repeat(images.shape[2], 1) for values in (self.mean, self.std))
        # The permutation is a view, so the backbone gets channels-last memory for nothing.
        return self.backbone((images - mean).div_(std).permute(0, 3, 1, 2))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(images))

    def get_weights(self) -> Weights:
        """A copy of the parameters and buffers."""
        state = self.state_dict()
        return {name: np.array(value.cpu().numpy(), order="C") for name, value in state.items()}

    def set_weights(self, weights: Weights) -> None:
        """Overwrite the arrays that `weights` names."""
        state = self.state_dict()
        for name, array in weights.items():
            state[name].copy_(torch.from_numpy(np.require(array, requirements="W")))


def _tiny_cnn(source: str) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in zip((3, *TINY_WIDTHS), TINY_WIDTHS, strict=False):
        convolution = nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    if source not in ("pretrained", "random"):
        try:
            state = {name.removeprefix("backbone."): v for name, v in load_file(source).items()}
            network.load_state_dict({name: state[name] for name in network.state_dict()})
        except Exception as error:
            raise TaskError(f"{source} holds no weights of tiny_cnn: {error!r}") from error
    return network


def _timm_backbone(settings: TrainingSettings, source: str) -> nn.Module:
    import timm

    name = TIMM_NAMES.get(settings.model, settings.model)
    if not timm.is_model(name):
        hint = did_you_mean(name, ["tiny_cnn", *TIMM_NAMES, *timm.list_models()])
        raise TaskError(f"unknown model {name!r}{hint}")
    try:
        config = timm.get_pretrained_cfg(name)
        options: dict = {"img_size": settings.side} if config and config.fixed_input_size else {}
        if source not in ("pretrained", "random"):
            options["pretrained_cfg_overlay"] = {"file": source, "custom_load": False}
        return timm.create_model(name, pretrained=source != "random", num_classes=0, **options)
    except Exception as error:  # timm passes on whatever the hub or the file's reader raised
        raise TaskError(
            f"cannot build {name} with {source} weights: {str(error)[:300]}. "
            "Without a network, give --weights FILE or --weights random"
        ) from error
