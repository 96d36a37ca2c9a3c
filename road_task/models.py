"""The classifiers: any timm backbone, or a tiny CNN, under one linear output layer."""

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from defend_common.spelling import did_you_mean
from road_task.errors import TaskError
from road_task.settings import TrainingSettings
from road_task.weights import EXTRAS, FEATURE_MEAN, PIXEL_MEAN, PIXEL_STD, Weights

TIMM_NAMES = {
    "resnet18": "resnet18.tv_in1k",
    "efficientnet_b1": "efficientnet_b1.ra4_e3600_r240_in1k",
    "deit_tiny": "deit_tiny_patch16_224.fb_in1k",
}
TINY_WIDTHS = (16, 32, 64)


class Classifier(nn.Module):
    """Maps images (count x side x side x 3, RGB from 0 to 255) to logits."""

    pixel_mean: torch.Tensor
    pixel_std: torch.Tensor
    feature_running_mean: torch.Tensor

    def __init__(self, settings: TrainingSettings, classes: int, pretrained: bool = False) -> None:
        """Build the network, with random weights or with a backbone that timm downloads."""
        super().__init__()
        self.name = TIMM_NAMES.get(settings.model, settings.model)
        if self.name == "tiny_cnn":
            self.backbone, width = _tiny_cnn(), TINY_WIDTHS[-1]
            config = {"mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25)}
        else:
            backbone = _timm_backbone(self.name, settings.side, pretrained)
            self.backbone, config = backbone, vars(backbone)["pretrained_cfg"]
            width = getattr(backbone, "head_hidden_size", None) or vars(backbone)["num_features"]
        self.head = nn.Linear(width, classes)
        self._defaults = {
            PIXEL_MEAN: 255 * np.array(config["mean"], np.float32),
            PIXEL_STD: 255 * np.array(config["std"], np.float32),
            FEATURE_MEAN: np.zeros(width, np.float32),
        }
        for name, values in self._defaults.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def features(self, images: torch.Tensor) -> torch.Tensor:
        """The input of the output layer."""
        # With constants for a whole row of pixels, the processor takes many values at a time.
        mean, std = (each.repeat(images.shape[2], 1) for each in (self.pixel_mean, self.pixel_std))
        # The permutation is a view, so the backbone gets channels-last memory for nothing.
        return self.backbone((images - mean).div_(std).permute(0, 3, 1, 2))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(images))

    @property
    def batch_norms(self) -> list[_BatchNorm]:
        return [layer for layer in self.modules() if isinstance(layer, _BatchNorm)]

    def zero_residual_branches(self) -> None:
        """Start each of EfficientNet's skipped blocks as the identity, as timm does ResNet's.

        With fixed statistics, a deep stack of random blocks amplifies an unusual image without end.
        """
        for block in self.backbone.modules():
            norms = [layer for layer in block.children() if isinstance(layer, _BatchNorm)]
            if getattr(block, "has_skip", False) and norms:
                nn.init.zeros_(norms[-1].weight)

    @torch.no_grad()
    def measure_statistics(self, images: torch.Tensor) -> None:
        """Set the statistics of each BatchNorm layer to those of `images`."""
        self.eval()
        for layer in self.batch_norms:
            layer.reset_running_stats()
            layer.train().momentum = None  # the mean of the batches, of which there is one
        self.features(images)

    def get_weights(self) -> Weights:
        """A copy of the layers' arrays, and of the extra ones that differ from their defaults."""
        state = self.state_dict() | {
            name: buffer
            for name, buffer in self.named_buffers(recurse=False)
            if not np.array_equal(buffer.cpu().numpy(), self._defaults[name])
        }
        plain = torch.contiguous_format
        return {name: t.clone(memory_format=plain).cpu().numpy() for name, t in state.items()}

    def set_weights(self, weights: Weights) -> None:
        """Overwrite the arrays that `weights` names. The other extra ones are reset."""
        state = self.state_dict() | dict(self.named_buffers(recurse=False))
        for name, array in (self._defaults | weights).items():
            state[name].copy_(torch.from_numpy(np.require(array, requirements="W")))

    def set_all_weights(self, weights: Weights) -> None:
        """Overwrite every array. Refuses weights that lack one, or have one that does not fit."""
        own = {(name, tuple(value.shape)) for name, value in self.state_dict().items()}
        given = {(n, array.shape) for n, array in weights.items() if n not in EXTRAS}
        if odd := own ^ given:
            raise TaskError(f"the weights do not fit {self.name}: see the array {min(odd)[0]!r}")
        self.set_weights(weights)


def _tiny_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in zip((3, *TINY_WIDTHS), TINY_WIDTHS, strict=False):
        convolution = nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _timm_backbone(name: str, side: int, pretrained: bool) -> nn.Module:
    import timm

    if not timm.is_model(name):
        hint = did_you_mean(name, ["tiny_cnn", *TIMM_NAMES, *timm.list_models()])
        raise TaskError(f"unknown model {name!r}{hint}")
    try:
        config = timm.get_pretrained_cfg(name)
        options: dict = {"img_size": side} if config and config.fixed_input_size else {}
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except Exception as error:  # timm passes on whatever the hub raised
        advice = ". Without a network, give --weights FILE or --weights random" * pretrained
        raise TaskError(f"cannot build {name}: {str(error)[:300]}{advice}") from error
