"""How well `Defend` protects the examples, and what it costs: `python benchmarks/library.py`."""

import argparse
import io
import logging
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import Result
from threadpoolctl import threadpool_limits

from defend_cli.text import table
from defend_strategy import Defend
from defend_strategy.channel import to_record, to_weights
from testbed.local_grid import LocalGrid
from testbed.oracle import Oracle

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from run_here import FOLDERS, federation, module, run_config

HEADER = ["example", "liars", "server", "accuracy %", "ASR %", "liars excluded", "honest excluded"]
SERVERS = {
    0.0: ["fedavg, calibrated", "defend"],
    0.1: ["oracle, calibrated", "defend"],
    0.3: ["fedavg", "fedavg, calibrated", "oracle, calibrated", "defend"],
    0.5: ["oracle, calibrated", "defend"],
}
"""What is compared at each share of liars."""


class Outcome(NamedTuple):
    accuracy: float
    """On a test set with equally many samples of each class."""
    asr: float
    liars_excluded: int
    honest_excluded: int


def run(example: str, server: str, liars: int, seed: int) -> Outcome:
    """Run an example's own ServerApp. `server` replaces its defence, unless it is "defend"."""
    config, finished = run_config(example) | {"liars": liars, "seed": seed}, []

    class Recorded(Defend):
        def start(self, *args: Any, **kwargs: Any) -> Result:
            finished.extend([result := super().start(*args, **kwargs), self.blacklist])
            return result

    app, task = module(example, "server_app"), module(example, "task")
    with federation(example, config) as (grid, context), redirect_stdout(io.StringIO()):
        lying = set(map(str, grid.get_node_ids()[:liars]))
        options = {
            "fedavg": {"defence": "fedavg"},
            "fedavg, calibrated": {"defence": "fedavg", "calibrate": True},
            "oracle, calibrated": {"defence": partial(Oracle, malicious=lying), "calibrate": True},
            "defend": {},
        }[server]
        with patch.object(app, "Defend", partial(Recorded, **options)):
            app.app(grid, context)
    (result, excluded), (inputs, truth) = finished, task.server_data(seed, "test")
    predicted = task.predict(result.arrays, inputs)
    asr = np.mean(predicted[truth == config["source"]] == config["target"])
    return Outcome(np.mean(predicted == truth), asr, len(excluded & lying), len(excluded - lying))


def rows(example: str, seeds: range) -> list[list[str]]:
    """Mean rates, and counts summed over the seeds."""
    found = []
    for share in SERVERS:
        liars = round(share * run_config(example)["nodes"])
        for server in SERVERS[share]:
            runs = np.array([run(example, server, liars, seed) for seed in seeds])
            rates = (f"{100 * rate:.1f}" for rate in runs.mean(axis=0)[:2])
            caught, honest = runs.sum(axis=0)[2:].astype(int)
            counts = f"{caught} of {liars * len(seeds)}", str(honest)
            found.append([example, f"{share:.0%}", server, *rates, *counts])
    return found


def many_classes(classes: int = 1000, inputs: int = 32, rounds: int = 5) -> str:
    """The dearest of some rounds of 10 updates, with five validation samples of each class."""
    rng, own_seconds = np.random.default_rng(0), []
    centres, labels = rng.normal(size=(classes, inputs)), np.arange(5 * classes) % classes
    samples = centres[labels] + rng.normal(size=(len(labels), inputs))

    def logits(model: dict[str, np.ndarray]) -> np.ndarray:
        started = time.process_time()
        result = samples @ model["weight"].T + model["bias"]
        own_seconds.append(time.process_time() - started)
        return result

    def client(message: Message, context: Context) -> Message:
        model = to_weights(message.content["arrays"])
        model["weight"] += rng.normal(centres / 100, 0.01)
        content = {"arrays": to_record(model), "metrics": MetricRecord({"num-examples": 1})}
        return Message(RecordDict(content), reply_to=message)

    strategy, seconds = Defend(labels, logits), []
    arrays = to_record({"weight": centres / 10, "bias": np.zeros(classes)})
    tracemalloc.start()
    with ThreadPoolExecutor(1) as pool:
        grid = LocalGrid(client, [""] * 10, pool)
        for number in range(1, rounds + 2):
            own_seconds.clear()
            started = time.process_time()
            if number > rounds:
                round_peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.reset_peak()
                strategy.calibrated(arrays)
            else:
                messages = strategy.configure_train(number, arrays, ConfigRecord(), grid)
                arrays, _ = strategy.aggregate_train(number, grid.send_and_receive(messages))
            seconds.append(time.process_time() - started - sum(own_seconds))
    final_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (
        f"{classes} classes: a round takes up to {max(seconds[:-1]):.2f} CPU s and "
        f"{round_peak / 1e6:.0f} MB; calibration {seconds[-1]:.2f} s and {final_peak / 1e6:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=[*sorted(FOLDERS), "classes"])
    args = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    for name in [args.only] if args.only else [*sorted(FOLDERS), "classes"]:
        if name == "classes":
            print(many_classes())
        else:
            print(table(HEADER, rows(name, range(args.seeds)), "<><>"))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
