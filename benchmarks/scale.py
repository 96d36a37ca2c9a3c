"""Many simulated clients, and many runs in one sweep."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from unittest.mock import patch

import psutil
import tomli_w

from benchmarks.measure import Bench, Result, defend, options
from defend_common.processes import module_command
from testbed.job import GroundTruth
from testbed.settings import SimulationSettings
from testbed.simulation import simulate

GROWTH = 1.1
# The cheapest training, so that it hides nothing of the server's cost.
LIGHT = {"task": "friction", "model": "tiny_cnn", "train": "head", "samples_per_client": 64}


def _play(bench: Bench, clients: int, cohort: int, rounds: int) -> tuple[float, list[float]]:
    """The median CPU seconds of a round, and the resident MB after each."""
    memory, clock, out = [], [], bench.folder / f"{clients}-{cohort}"

    def note(*_: object) -> None:
        memory.append(psutil.Process().memory_info().rss / 1e6)
        clock.append(time.process_time())

    with patch.object(GroundTruth, "committed", note):
        simulate(SimulationSettings(clients=clients, per_round=cohort, rounds=rounds, **LIGHT), out)
    return statistics.median(b - a for a, b in pairwise(clock)), memory


def clients(bench: Bench) -> Iterator[Result]:
    rounds, factor = bench.size((60, 10), (6, 2))
    # Another process fills the cache, so that torch does not pad this one's memory.
    defend("simulate", "--out", bench.folder / "warm", "--rounds=1", *options(LIGHT))
    large, memory = _play(bench, 100 * factor**2, 20 * factor, rounds)
    small, _ = _play(bench, 100, 20, rounds)
    detail = f"{large:.3f} CPU s a round for {20 * factor} of {100 * factor**2}"
    detail += f", {small:.3f} s for 20 of 100"
    yield Result("many clients, time", factor * small / large, 1, detail)
    early, late = memory[rounds // 6 - 1], memory[-1]
    detail = f"{early:.0f} MB after round {rounds // 6}, {late:.0f} MB after round {rounds}"
    yield Result("many clients, memory", GROWTH * early / late, 1, detail)


def sweep(bench: Bench) -> Iterator[Result]:
    # Each run should import what the others do: torch for features that are not cached, and
    # scikit-learn once it finds the attack. Either would look like growth in a later run.
    usual = {"model": "resnet18", "image_size": 32, "samples_per_client": 300}
    runs, size = bench.size((10, usual), (3, {"rounds": 10}))
    file, out = bench.folder / "sweep.toml", bench.folder / "out"
    grid = {"seed": list(range(runs)), "figures": []}
    file.write_text(tomli_w.dumps({"base": LIGHT | size, "grid": [grid]}))
    command = module_command("defend_cli", "sweep", file, "--out", out, "--jobs", 1)
    cold = {**os.environ, "DEFEND_CACHE": str(bench.folder / "cache")}
    process = psutil.Popen(command, env=cold, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    seen, peaks = set(), [0.0] * (runs + 1)
    while process.poll() is None:
        with suppress(psutil.Error):
            seen.update(family := process.children(recursive=True))
            size = sum(member.memory_info().rss for member in (process, *family)) / 1e6
            done = len(list(out.glob("runs/*/summary.json")))
            peaks[done] = max(peaks[done], size)
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"the sweep ended with status {process.returncode}")
    left = [p for p in psutil.wait_procs(seen, 5)[1] if p.status() != psutil.STATUS_ZOMBIE]
    second, last = peaks[1], peaks[runs - 1]
    detail = f"{second:.0f} MB in run 2, {last:.0f} MB in run {runs}; {len(left)} processes left"
    yield Result("sweep, memory", GROWTH * second / last, 1, detail, agrees=not left)
