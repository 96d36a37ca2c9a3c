"""All bytes of a campaign under the default codec, and what that codec does to the results."""

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flwr.app import Context, Message
from safetensors.numpy import save
from threadpoolctl import threadpool_limits

from benchmarks.measure import Bench, Result
from client.app import make_client_app
from client.held import HeldModel
from defend_wire import records
from defend_wire.entropy import pack_file
from server.app import train
from server.broadcast import Broadcast
from server.channel import VehicleChannel
from server.store import RunFolder
from testbed.job import simulated_job
from testbed.local_grid import LocalGrid
from testbed.scenario import Scenario
from testbed.settings import FleetSettings

TARGET = 10
PARTS = ("whole models", "changes", "updates", "release")
FIGURES = {"balanced": 0.005, "asr": 0.005, "attackers_excluded": 0, "honest_excluded": 0}
"""What must not change, each with the difference that is too small to count."""
FLEET = {"clients": 30, "per_round": 6, "rounds": 30, "task": "friction"}
CASES = {"resnet18": {"model": "resnet18", "image_size": 64}, "tiny_cnn": {"model": "tiny_cnn"}}


def campaign(settings: FleetSettings, out: Path) -> dict[str, Any]:
    """The summary of a run whose models are coded as in a deployment, with their `bytes`."""
    scenario, moved = Scenario(settings), []
    job = simulated_job(scenario, out, resume=False)
    assert isinstance(job.channel, VehicleChannel)
    job.channel.broadcast = Broadcast(settings.codec)

    def vehicle(message: Message, context: Context) -> Message:
        index = int(context.node_config["partition-id"])
        held = HeldModel(Path(folder, str(index)))
        reply = make_client_app(lambda _: scenario.participant(index), held=held)(message, context)
        instruction, model = records.read_instruction(message.content)
        moved.append(("changes" if instruction.base_sha256 else "whole models", len(model)))
        moved.append(("updates", len(records.read_update(reply.content))))
        return reply

    _ = scenario.train
    with (
        TemporaryDirectory() as folder,
        ThreadPoolExecutor(scenario.learner.workers) as pool,
        threadpool_limits(1, "blas"),
    ):
        train(LocalGrid(vehicle, settings.client_names(), pool), job)
    summary, checkpoint = RunFolder(out).summary(), RunFolder(out).checkpoint()
    assert summary and checkpoint
    final = save(checkpoint.finished)
    size = len(final) if settings.codec == "float32" else len(pack_file(final))
    moved.append(("release", size * (settings.clients - len(summary["excluded"]))))
    totals = {part: sum(count for kind, count in moved if kind == part) for part in PARTS}
    return summary | {"bytes": totals}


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

    ours, theirs = megabytes(compact, *PARTS), megabytes(plain, *PARTS)
    shares = ", ".join(f"{part} {megabytes(compact, part):.1f}" for part in PARTS)
    notes, same = [f"{ours:.1f} MB ({shares}) against {theirs:.1f} MB"], True
    for key, slight in FIGURES.items():
        expected = [run[key] for run in plain]
        mean, spread = statistics.mean(expected), statistics.stdev(expected)
        found = statistics.mean(run[key] for run in compact)
        same &= abs(found - mean) <= max(spread, slight)
        notes.append(f"{key} {found:.3f} against {mean:.3f} ± {spread:.3f}")
    return Result(f"bytes of a campaign, {case}", theirs / ours, TARGET, "; ".join(notes), same)
