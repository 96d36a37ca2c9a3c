"""Commands on large inputs, each as a whole process."""

import json
import os
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import Bench, Result, defend, options
from benchmarks.scale import LIGHT
from benchmarks.signed_run import write_signed_run
from road_task.data import rscd
from testbed.settings import FleetSettings

INDEX_SECONDS, FACTOR = 30, 10
_LINKS = 30_000  # to one file; file systems allow about twice as many


def _write_rscd(folder: Path, count: int) -> None:
    """RSCD's folders and names, as hard links to a few images of its size."""
    rng, first = np.random.default_rng(0), datetime(2022, 1, 1)
    for name in "vali_20k", "test_50k", *(f"train/{name}" for name in rscd.CLASSES):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        label, share = rscd.CLASSES[number % len(rscd.CLASSES)], number // 60 % 100
        home = "vali_20k" if share < 2 else "test_50k" if share < 7 else f"train/{label}"
        stamp = f"{first + timedelta(seconds=number):%Y%m%d%H%M%S}1"
        path = f"{folder}/{home}/{stamp}-{label.replace('_', '-')}.jpg"
        if number % _LINKS == 0:
            small = Image.fromarray(rng.integers(256, size=(45, 30, 3), dtype=np.uint8))
            small.resize((240, 360)).save(original := path)
        else:
            os.link(original, path)


def index(bench: Bench) -> Iterator[Result]:
    count = bench.size(1_000_000, 500)
    _write_rscd(bench.folder, count)
    seconds, text = defend("data", "inspect", bench.folder, "--json")
    found = json.loads(text)
    detail = f"{seconds:.1f} s to list {found['found']} files and open {found['opened']}"
    detail += f", with {os.times().children_user + os.times().children_system:.1f} s of CPU"
    yield Result("index", INDEX_SECONDS / seconds, 1, detail, found["found"] == count)


def _time_commands(folder: Path, rounds: int, images: int) -> dict[str, float]:
    run, model = folder / "simulated", folder / "model.onnx"
    defend("simulate", "--out", run, "--rounds", rounds, *options(LIGHT))
    defend("export", run, "--to", model)
    _write_rscd(folder / "images", images)
    fleet = {**LIGHT, "clients": 20, "malicious": 0, "defense": "fedavg", "rounds": rounds}
    write_signed_run(folder, FleetSettings(**fleet))
    anchors = "--root", folder / "pki/root.pem", "--head", folder / "heads.json"
    lines = {
        "report": ("report", run),
        "predict": ("predict", model, folder / "images"),
        "evaluate": ("evaluate", model, "--data", folder / "images"),
        "labels": ("labels", model, folder / "images"),
        "from": (
            "simulate",
            "--out",
            folder / "next",
            "--from",
            run,
            "--rounds=1",
            *options(LIGHT),
        ),
        "audit": ("audit", folder / "run", *anchors),
        "resume": ("simulate", "--out", run, "--resume", "--rounds", rounds + 1),
    }
    return {name: defend(*line)[0] for name, line in lines.items()}


def commands(bench: Bench) -> Iterator[Result]:
    """Ten times the usual size must take at most ten times as long."""
    rounds, images = bench.size((60, 1000), (1, 10))
    usual = _time_commands(bench.folder / "usual", rounds, images)
    large = _time_commands(bench.folder / "large", FACTOR * rounds, FACTOR * images)
    for name, seconds in usual.items():
        reads_images = name in ("predict", "evaluate", "labels")
        count, unit = (images, "images") if reads_images else (rounds, "rounds")
        detail = f"{seconds:.1f} s for {count} {unit}, {large[name]:.1f} s for {FACTOR * count}"
        yield Result(name, FACTOR * seconds / large[name], 1, detail)
