"""What all rows share."""

import importlib
import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np

from defend_common.processes import module_command
from road_task.learner import Weights, cores

T = TypeVar("T")
ROOT = Path(__file__).parents[1]
MODELS = ("resnet18", "efficientnet_b1", "deit_tiny")


class Unmeasured(Exception):
    """This machine lacks what a row needs."""


@dataclass(frozen=True)
class Bench:
    """What a row is given."""

    quick: bool
    folder: Path
    """Empty, and removed afterwards."""
    data: Path
    """The folder of the real data sets."""

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def images(self, name: str) -> Path:
        if not (self.data / name).exists():
            raise Unmeasured(f"there are no images at {self.data / name}; give --data")
        return self.data / name

    def rscd(self) -> Path:
        return self.images("rscd")


@dataclass(frozen=True)
class Result:
    """Higher is better. Against a limit, the ratio is the limit over the figure."""

    name: str
    ratio: float
    target: float
    detail: str
    agrees: bool = True
    """Whether both sides did the same work, or ours did it right."""

    def __post_init__(self) -> None:
        vars(self).update(ratio=round(float(self.ratio), 3), agrees=bool(self.agrees))

    def __str__(self) -> str:
        state = "WRONG" if not self.agrees else "met" if self.ratio >= self.target else "MISSED"
        return f"{self.ratio:6.2f}x of {self.target:g}x {state:6} {self.name}: {self.detail}"


def measure_row(where: str, quick: bool, data: Path) -> list[Result]:
    """Call MODULE:FUNCTION of this package."""
    module, function = where.split(":")
    with TemporaryDirectory(prefix="bench-") as folder:
        measure = getattr(importlib.import_module(f"benchmarks.{module}"), function)
        results = []
        for result in measure(Bench(quick, Path(folder), data.resolve())):
            print(f"  {result}", flush=True)
            results.append(result)
        return results


def timed(work: Callable[[], T], wall: bool = False) -> tuple[float, T]:
    """Pinned to one core, it counts this process's CPU time, which other load hardly changes."""
    clock = time.perf_counter if wall or cores() > 1 else time.process_time
    started = clock()
    outcome = work()
    return clock() - started, outcome


def in_turn(repeats: int, *sides: Callable[[], tuple[float, T]]) -> list[tuple[float, T]]:
    """Each side's quickest of some turns, which other load on the machine distorts least."""
    turns = [[side() for side in sides] for _ in range(repeats)]
    return [min(own, key=lambda turn: turn[0]) for own in zip(*turns, strict=True)]


def options(values: Mapping[str, Any]) -> list[str]:
    """Settings as a command line."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def run(command: Sequence[str], **env: object) -> tuple[float, str]:
    """The seconds and the output of a whole process."""
    search = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    variables = {**os.environ, "PYTHONPATH": search, **env}
    environment = {name: str(value) for name, value in variables.items()}
    seconds, done = timed(
        lambda: subprocess.run(command, env=environment, capture_output=True, text=True), wall=True
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)[:300]} failed:\n{done.stderr[-3000:]}")
    return seconds, done.stdout


def defend(*arguments: object, **env: object) -> tuple[float, str]:
    return run(module_command("defend_cli", *arguments), **env)


def alignment(start: Weights, one: Weights, other: Weights) -> float:
    """The cosine between two models' changes to the weights of `start`."""
    names = [name for name in start if name.endswith(("weight", "bias"))]
    a, b = (
        np.concatenate([(model[name] - start[name]).ravel() for name in names], dtype=float)
        for model in (one, other)
    )
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def random_model(name: str) -> Weights:
    from road_task.learner import make_learner
    from road_task.settings import TrainingSettings

    return make_learner(TrainingSettings(model=name, weights="random"), classes=6).initial(seed=0)


def perturbed(model: Weights, rng: np.random.Generator, size: float = 0.01) -> Weights:
    """A stand-in for a trained copy of `model`."""
    return {
        name: array + size * (rng.random(array.shape, np.float32) - 0.5)
        if array.dtype.kind == "f"
        else array
        for name, array in model.items()
    }
