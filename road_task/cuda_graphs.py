"""Replaying a training step on a GPU, where launching its kernels takes longer than they run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

_RECORDING = threading.Lock()
"""A process may record only one graph at a time."""


class GraphedStep:
    """Runs `step` plainly on the first batch of each size, and as a CUDA graph on later ones.

    `step` must work in place, on tensors that outlive it, and never wait for the device.
    """

    def __init__(self, step: Callable[[torch.Tensor, torch.Tensor], None]) -> None:
        self._step, self._pool = step, torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]] = {}

    @contextmanager
    def own_stream(self) -> Iterator[None]:
        """The context of the calls. Steps of different instances then share the GPU."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            self._stream.synchronize()

    def __call__(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        if len(labels) not in self._graphs:
            self._run_and_record(images.clone(), labels.clone())
            return
        graph, recorded_images, recorded_labels = self._graphs[len(labels)]
        recorded_images.copy_(images)
        recorded_labels.copy_(labels)
        graph.replay()

    def _run_and_record(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        graph = torch.cuda.CUDAGraph()
        with _RECORDING:
            self._step(images, labels)  # libraries set themselves up, which a recording forbids
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                self._step(images, labels)
        self._graphs[len(labels)] = graph, images, labels
