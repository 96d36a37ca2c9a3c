"""The optimiser of full training."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.optim.sgd import sgd


class Sgd:
    """Fused SGD with momentum, whose velocities exist from the start.

    `torch.optim.SGD` allocates them without values in the first step, and keeps them so if
    float16's gradient scaler skips that step. Its constructor also imports the compiler.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], rate: float, momentum: float) -> None:
        self.param_groups = [{"params": parameters}]  # what the gradient scaler reads
        self._parameters, self._rate, self._momentum = parameters, rate, momentum
        self._velocities = {parameter: torch.zeros_like(parameter) for parameter in parameters}

    def reset(self) -> None:
        """Forget the steps so far."""
        torch._foreach_zero_(list(self._velocities.values()))
        self.zero_grad()

    @torch.no_grad()
    def step(self) -> None:
        gradients = {p: p.grad for p in self._parameters if p.grad is not None}
        sgd(
            list(map(_in_memory_order, gradients)),
            list(map(_in_memory_order, gradients.values())),
            [_in_memory_order(self._velocities[p]) for p in gradients if self._momentum],
            fused=True,
            lr=self._rate,
            momentum=self._momentum,
            weight_decay=0,
            dampening=0,
            nesterov=False,
            maximize=False,
        )

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None


def _in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    """Filters are channels-last. As they are, the CPU's kernel would copy each gradient."""
    return tensor.permute(0, 2, 3, 1).view(-1) if tensor.ndim == 4 else tensor
