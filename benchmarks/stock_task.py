"""What the peers of `defend simulate` share: our run's images, cohorts and first model."""

import json
import os
import time
from functools import cache
from pathlib import Path

import torch
from safetensors.numpy import load_file, save_file

from benchmarks.stock_model import StockModel
from road_task.settings import TrainingSettings


class Task:
    """Reads a folder that `benchmarks.simulation.lay_out` wrote. Images stay in memory, ready."""

    def __init__(self, home: Path) -> None:
        self.home, self.plan = home, json.loads((home / "plan.json").read_text())
        self.net = StockModel(TrainingSettings(**self.plan["training"]), self.plan["classes"])
        self.net.load(load_file(home / "start.safetensors"))
        data = {n: torch.from_numpy(a) for n, a in load_file(home / "data.safetensors").items()}
        self.train = self.net.normalise(data["train"]), data["train_labels"]
        self.test = self.net.normalise(data["test"]), data["test_labels"]
        self._curve: list[dict[str, float]] = []

    def client(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        owned = self.plan["partition"][index]
        return self.train[0][owned], self.train[1][owned]

    def record_round(self) -> None:
        """Test the network, which holds the global model."""
        self._curve.append({"balanced": self.net.balanced(*self.test), "time": time.time()})
        (self.home / "curve.json").write_text(json.dumps(self._curve))
        if len(self._curve) == 1:
            first = {name: array.copy() for name, array in self.net.weights().items()}
            save_file(first, self.home / "first.safetensors")


@cache
def task() -> Task:
    return Task(Path(os.environ["PEER_HOME"]))
