"""Where to compute, and at what precision. Torch is imported only beside an NVIDIA driver."""

import ctypes
import logging
import os
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from road_task.errors import TaskError
from road_task.settings import TrainingSettings

log = logging.getLogger("defend")
Precision = Literal["float32", "bfloat16", "float16"]

FASTER_IN_BFLOAT16 = ("resnet", "deit_", "vit_")
"""Models of dense layers. On a CPU, depthwise convolutions are slower in bfloat16."""


class Hardware(NamedTuple):
    """The device that runs a model, and the precision of its convolutions and products."""

    device: Literal["cpu", "cuda"]
    precision: Precision


def choose_hardware(settings: TrainingSettings) -> Hardware:
    """What `device` and `precision` come to on this machine."""
    return _choose(settings.model, settings.device, settings.precision == "auto")


@cache
def _choose(model: str, device: str, mixed: bool) -> Hardware:
    if device != "cpu" and _finds_cuda(required=device == "cuda"):
        import torch

        half: Precision = "bfloat16" if torch.cuda.is_bf16_supported(False) else "float16"
        chosen = Hardware("cuda", half if mixed else "float32")
    else:
        gains = mixed and model.startswith(FASTER_IN_BFLOAT16) and cpu_has_bfloat16()
        chosen = Hardware("cpu", "bfloat16" if gains else "float32")
    log.info("Running %s on %s, in %s", model, *chosen)
    return chosen


def cores() -> int:
    """The processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_has_bfloat16() -> bool:
    """Whether Linux reports x86's instructions for bfloat16."""
    report = Path("/proc/cpuinfo")
    return report.exists() and "avx512_bf16" in report.read_text().split()


def has_nvidia_driver() -> bool:
    """Whether the driver's library can be loaded, with or without a usable device."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _finds_cuda(required: bool) -> bool:
    if not (required or has_nvidia_driver()):
        return False
    import torch

    if torch.cuda.is_available():
        return True
    cause = (
        "check the driver's version, CUDA_VISIBLE_DEVICES, and that this user may open the GPU's "
        "device files (on a Jetson, the groups video and render)"
        if torch.version.cuda
        else "this build of torch has no CUDA"
    )
    if required:
        raise TaskError(f"device is cuda, but torch finds no CUDA device: {cause}")
    log.warning(
        "This machine has an NVIDIA driver, but torch finds no CUDA device, so the CPU does the "
        "work: %s. With --device cpu this warning stops.",
        cause,
    )
    return False
