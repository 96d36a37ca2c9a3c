"""Convolutions that give a single pixel, as matrix products on the taps that meet the image.

The other taps meet only padding, so they neither count nor learn. At 32 px they are more than half
of ResNet-18, and of its time.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import nn

from road_task.weights import Weights

Taps = tuple[slice, ...]


class _Product(nn.Module):
    def __init__(self, layer: nn.Conv2d, taps: Taps) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(layer.weight.detach()[taps].clone()), layer.bias

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        seen = maps[..., : self.weight.shape[2], : self.weight.shape[3]]
        rows, filters = (each.permute(0, 2, 3, 1).flatten(1) for each in (seen, self.weight))
        return nn.functional.linear(rows, filters, self.bias)[..., None, None]


class OnePixelLayers:
    """Finds such layers in a network, and converts between whole and cut weights."""

    def __init__(self) -> None:
        self._taps: dict[str, Taps] = {}

    @contextmanager
    def watch(self, net: nn.Module) -> Iterator[None]:
        """Find them in the block's forward passes, whose images must have the size of all later."""
        calls: dict[nn.Module, list[Taps | None]] = defaultdict(list)

        def note(layer: nn.Conv2d, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
            calls[layer].append(_live_taps(layer, inputs[0].shape[2:], output.shape[2:]))

        with ExitStack() as hooks:
            for layer in net.modules():
                if type(layer) is nn.Conv2d:
                    hooks.enter_context(layer.register_forward_hook(note))
            yield
        self._taps = {
            f"{name}.weight": taps
            for name, layer in net.named_modules()
            if len(calls[layer]) == 1 and (taps := calls[layer][0])
        }

    def replace(self, net: nn.Module) -> None:
        """Make a network like the watched one take cut weights."""
        for name, taps in self._taps.items():
            path = name.removesuffix(".weight")
            layer = net.get_submodule(path)
            assert isinstance(layer, nn.Conv2d)
            net.set_submodule(path, _Product(layer, taps))

    def cut(self, weights: Weights) -> Weights:
        return {name: array[self._taps.get(name, ...)] for name, array in weights.items()}

    def restore(self, trained: Weights, start: Weights) -> Weights:
        """Cut weights, with the other taps of `start` around them."""
        whole = {name: np.array(start[name], order="C") for name in self._taps}
        for name, array in whole.items():
            array[self._taps[name]] = trained[name]
        return trained | whole


def _live_taps(layer: nn.Conv2d, sides: torch.Size, output: torch.Size) -> Taps | None:
    plain = (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
    if output != (1, 1) or not plain or isinstance(layer.padding, str):
        return None
    spans = (slice(pad, pad + side) for pad, side in zip(layer.padding, sides, strict=True))
    return slice(None), slice(None), *spans
