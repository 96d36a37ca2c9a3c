"""Replaying a training step on a GPU, where launching its kernels takes longer than they run."""

from collections.abc import Callable, Hashable

import torch


class GraphedStep:
    """Calls `step` plainly the first time that it meets a shape, and as a CUDA graph afterwards.

    `step` must work in place, on tensors that outlive it, and never wait for the device.
    """

    def __init__(self, step: Callable[..., None]) -> None:
        self._step, self._pool = step, torch.cuda.graph_pool_handle()
        self._inputs: dict[Hashable, list[torch.Tensor]] = {}
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}

    def __call__(self, *inputs: torch.Tensor) -> None:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._inputs:
            self._inputs[shapes] = [tensor.clone() for tensor in inputs]
            self._step(*inputs)
            return
        for fixed, tensor in zip(self._inputs[shapes], inputs, strict=True):
            fixed.copy_(tensor)
        if shapes not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
                self._step(*self._inputs[shapes])
            self._graphs[shapes] = graph
        self._graphs[shapes].replay()
