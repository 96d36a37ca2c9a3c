"""All bytes of a campaign under the default codec, and what that codec does to the results."""

import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, RecordDict
from safetensors.numpy import save
from threadpoolctl import threadpool_limits

from benchmarks.measure import Bench, Result
from client.app import make_client_app
from defend_wire import records
from defend_wire.codec import Weights
from defend_wire.entropy import pack_file
from server.app import train
from server.broadcast import Broadcast
from server.store import RunFolder
from testbed.channel import SimulatedChannel
from testbed.job import simulated_job
from testbed.local_grid import LocalGrid
from testbed.scenario import Scenario
from testbed.settings import FleetSettings

TARGET = 10
FIGURES = {"balanced": 0.005, "asr": 0.005, "attackers_excluded": 0, "honest_excluded": 0}
"""What must not change, each with the difference that is too small to count."""
FLEET = {"clients": 30, "per_round": 6, "rounds": 30, "task": "friction"}
CASES = {"resnet18": {"model": "resnet18", "image_size": 64}, "tiny_cnn": {"model": "tiny_cnn"}}


class MeteredChannel(SimulatedChannel):
    """Also codes each model as a deployed server does, and counts the bytes of the models."""

    def __init__(self, scenario: Scenario) -> None:
        settings = scenario.settings
        super().__init__(settings, scenario.data.classes, frozenset(settings.client_names()))
        self._broadcast, self._sha256 = Broadcast(settings.codec), ""
        self.bytes = {"first": 0, "down": 0, "up": 0}

    def pack(
        self, number: int, model: Weights, config: ConfigRecord, clients: Sequence[str]
    ) -> list[RecordDict]:
        self._sha256, parcels = self._broadcast.send(model, clients)
        for base, record in parcels:
            self.bytes["down" if base else "first"] += len(record["blob"].data)
        return super().pack(number, model, config, clients)

    def unpack(self, client: str, content: RecordDict, model: Weights) -> Weights | None:
        self._broadcast.confirm(client, self._sha256)
        self.bytes["up"] += len(records.read_update(content))
        return super().unpack(client, content, model)


def campaign(settings: FleetSettings, out: Path) -> dict[str, Any]:
    """The summary of a simulated run, with the `bytes` that its vehicles would move."""
    scenario = Scenario(settings)
    job = simulated_job(scenario, out, resume=False)
    job.channel = channel = MeteredChannel(scenario)
    app = make_client_app(lambda node: scenario.participant(int(node.node_config["partition-id"])))
    _ = scenario.train
    with ThreadPoolExecutor(scenario.learner.workers) as pool, threadpool_limits(1, "blas"):
        train(LocalGrid(app, settings.client_names(), pool), job)
    summary, checkpoint = RunFolder(out).summary(), RunFolder(out).checkpoint()
    assert summary and checkpoint
    final = save(checkpoint.finished)
    size = len(final) if settings.codec == "float32" else len(pack_file(final))
    served = settings.clients - len(summary["excluded"])
    return summary | {"bytes": channel.bytes | {"final": served * size}}


def against_float32(bench: Bench) -> Iterator[Result]:
    for case, values in bench.size(CASES, {"tiny_cnn": CASES["tiny_cnn"] | {"rounds": 2}}).items():
        plain, compact = (
            [
                campaign(
                    FleetSettings(data=bench.rscd(), codec=codec, seed=seed, **FLEET | values),
                    bench.folder / f"{case}-{codec}-{seed}",
                )
                for seed in range(bench.size(3, 2))
            ]
            for codec in ("float32", "compact")
        )
        yield compare(case, plain, compact)


def compare(case: str, plain: list[dict[str, Any]], compact: list[dict[str, Any]]) -> Result:
    """The row, from the `campaign`s of some seeds under float32 and under the default."""

    def megabytes(runs: list[dict[str, Any]], *parts: str) -> float:
        return statistics.mean(sum(run["bytes"][part] for part in parts) for run in runs) / 1e6

    parts = compact[0]["bytes"]
    ours, theirs = megabytes(compact, *parts), megabytes(plain, *parts)
    shares = ", ".join(f"{part} {megabytes(compact, part):.1f}" for part in parts)
    notes, same = [f"{ours:.1f} MB ({shares}) against {theirs:.1f} MB"], True
    for key, slight in FIGURES.items():
        expected = [run[key] for run in plain]
        mean, spread = statistics.mean(expected), statistics.stdev(expected)
        found = statistics.mean(run[key] for run in compact)
        same &= abs(found - mean) <= max(spread, slight)
        notes.append(f"{key} {found:.3f} against {mean:.3f} ± {spread:.3f}")
    return Result(f"bytes of a campaign, {case}", theirs / ours, TARGET, "; ".join(notes), same)
