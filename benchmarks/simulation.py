"""`defend simulate`, with its defence, against stock Flower and pfl. Each is a whole process."""

import json
import statistics
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

from benchmarks.measure import Bench, Result, Unmeasured, alignment, defend, options, run
from road_task.hardware import cores
from road_task.weights import Weights
from server.channel import shared_training
from server.store import RunFolder
from testbed.scenario import Scenario
from testbed.settings import FleetSettings

# Training magnifies differences in rounding and batches, so weights are compared after one round.
MOST_GAP, LEAST_ALIGNMENT = 0.1, 0.7
SMALL = {"clients": 2, "per_round": 2, "rounds": 2, "train_size": 64, "test_size": 64}


class PeerRun(NamedTuple):
    seconds: float
    name: str
    balanced: list[float]
    first: Weights
    """The model after the first round."""


def lay_out(scenario: Scenario, ours: RunFolder, home: Path, weighted: bool = False) -> Weights:
    """Give a peer the decoded images, the partition and first model of `scenario`, and our cohorts.

    `weighted` makes its mean weigh clients by their images, as FedAvg does. Ours counts each once.
    """
    settings, data = scenario.settings, scenario.data
    position = {row: at for at, row in enumerate(data.train.rows.tolist())}
    owned = [scenario.samples(index).rows.tolist() for index in range(settings.clients)]
    index_of = {scenario.name(index): index for index, rows in enumerate(owned) if rows}
    cohorts = [[index_of[n] for n in r["verdicts"] if n in index_of] for r in ours.rounds()]
    plan = {
        "training": shared_training(settings),
        "classes": len(data.classes),
        "partition": [[position[row] for row in rows] for rows in owned],
        "cohorts": cohorts[: settings.rounds],
        "weighted": weighted,
    }
    home.mkdir()
    (home / "plan.json").write_text(json.dumps(plan))
    arrays = {}
    for name, samples in ("train", data.train), ("test", data.test):
        arrays |= {name: samples.read(), f"{name}_labels": samples.labels.astype(np.int64)}
    save_file(arrays, home / "data.safetensors")
    start = scenario.learner.initial(settings.seed, data.validation)
    save_file(start, home / "start.safetensors")
    return start


def run_peer(module: str, home: Path, threads: int) -> PeerRun:
    # Ray's actors must import the app by its name, which they could not do with `-m`.
    code = f"from benchmarks.{module} import main; main()"
    seconds, _ = run([sys.executable, "-c", code, str(cores()), str(threads)], PEER_HOME=home)
    curve = [point["balanced"] for point in json.loads((home / "curve.json").read_text())]
    name = f"{'pfl' if module == 'stock_pfl' else 'Flower'} with {threads} threads"
    return PeerRun(seconds, name, curve, load_file(home / "first.safetensors"))


def balanced_curve(folder: RunFolder) -> list[float]:
    matrices = (np.array(record["test"]["confusion"]) for record in folder.rounds())
    return [float((matrix.diagonal() / matrix.sum(axis=1)).mean()) for matrix in matrices]


def _compare(bench: Bench, target: float, **values: Any) -> Result:
    values |= {"data": bench.rscd(), "task": "friction", "device": "cpu", "malicious": 0}
    if not find_spec("pfl"):
        raise Unmeasured("one of the peers is missing: pip install pfl")
    values |= SMALL if bench.quick else {}
    home, out, first = (bench.folder / name for name in ("peer", "ours", "first"))
    # This also decodes the images, which the peers are given decoded.
    defend("simulate", "--out", first, "--no-calibrate", *options(values | {"rounds": 1}))
    ours = defend("simulate", "--out", out, *options(values))[0]
    start = lay_out(Scenario(FleetSettings(**values)), RunFolder(out), home)
    peers = [
        run_peer(module, home, threads)
        for module in ("stock_app", "stock_pfl")
        for threads in bench.size({1, cores()}, {1})
    ]
    best = min(peers, key=lambda peer: peer.seconds)
    curves = balanced_curve(RunFolder(out)), best.balanced
    found, expected = (statistics.mean(curve[len(curve) // 2 :]) for curve in curves)
    cosine = min(alignment(start, RunFolder(first).model(), peer.first) for peer in peers)
    detail = (
        f"{ours:.1f} s against {', '.join(f'{p.seconds:.1f} s in {p.name}' for p in peers)}; "
        f"balanced in the second half {found:.3f} against {expected:.3f}; "
        f"cosine of round 1 {cosine:.2f}"
    )
    same = found >= expected - MOST_GAP and cosine >= LEAST_ALIGNMENT
    return Result(f"simulation, {values['model']}", best.seconds / ours, target, detail, same)


def tiny(bench: Bench) -> Iterator[Result]:
    yield _compare(bench, 5, model="tiny_cnn", rounds=60)


def resnet(bench: Bench) -> Iterator[Result]:
    yield _compare(
        bench,
        2,
        model="resnet18",
        image_size=bench.size(112, 32),
        rounds=3,
        per_round=8,
        test_size=100,
    )
