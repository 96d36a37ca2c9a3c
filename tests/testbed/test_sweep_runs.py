import csv
import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image
from safetensors.numpy import save_file

from road_task.errors import TaskError
from road_task.hardware import Hardware
from road_task.learner import make_learner
from road_task.settings import TrainingSettings
from server.store import RunFolder
from testbed.job import find_defence
from testbed.sweep import runner
from testbed.sweep.plan import read_plan
from testbed.sweep.sweep import sweep

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
FILE = f"""
[base]
model = "tiny_cnn"
train = "head"
classes = "dry,water,ice"
train-size = 150
test-size = 60
clients = 6
rounds = 2

[[grid]]
name = "=Two defences"
defense = ["median", "{EXPERIMENTS / "defences/three_views.py"}"]
seed = [0, 1]
figures = ["curves", "rates", "confusion", "clusters"]

[[grid]]
defense = "median"
"""


def test_a_sweep_tabulates_its_runs_and_does_only_what_is_missing(tmp_path):
    (file := tmp_path / "sweep.toml").write_text(FILE)
    sweep(file, out := tmp_path / "out", jobs=2)
    runs = sorted((out / "runs").iterdir())
    assert len(runs) == 4  # the second grid's run is one of the first's
    assert len({RunFolder(run).backbone.stat().st_ino for run in runs}) == 1
    rows = list(csv.DictReader((out / "results.csv").read_text("utf-8-sig").splitlines()))
    accuracies = [RunFolder(run).summary()["gacc"] for run in runs[:2]]
    assert float(rows[0]["gacc_mean"]) == pytest.approx(statistics.mean(accuracies))
    assert float(rows[0]["gacc_sd"]) == pytest.approx(statistics.stdev(accuracies))
    for key in "balanced", "reverse":
        figures = [RunFolder(run).summary()[key] for run in runs[:2]]
        assert float(rows[0][f"{key}_mean"]) == pytest.approx(statistics.mean(figures))
    assert rows[0]["grid"] == "'=Two defences"
    assert len(list(out.glob("1-*.png"))) == 4

    tables, written = (out / "results.md").read_text(), (runs[1] / "run.json").stat().st_mtime_ns
    (runs[0] / "summary.json").unlink()
    assert sweep(file, out, jobs=2) == tables
    assert (runs[1] / "run.json").stat().st_mtime_ns == written
    assert not [p for p in psutil.Process().children() if "spawn_main" in " ".join(p.cmdline())]


def test_runs_keep_their_own_backbone_when_the_rest_of_the_sweep_is_deleted(tmp_path):
    grid = '[[grid]]\nweights = ["random", "other.safetensors"]\nfigures = []'
    other = make_learner(TrainingSettings(model="tiny_cnn"), 2).initial(seed=1)
    save_file(other, tmp_path / "other.safetensors")
    (file := tmp_path / "sweep.toml").write_text(FILE.partition("[[grid]]")[0] + grid)
    sweep(file, out := tmp_path / "out", jobs=1)
    kept = (out / "runs").rename(tmp_path / "kept")
    shutil.rmtree(out)
    assert len({RunFolder(run).backbone.read_bytes() for run in kept.iterdir()}) == 2


def test_a_failing_run_is_reported_and_spoils_no_other(tmp_path):
    (file := tmp_path / "sweep.toml").write_text(
        FILE.partition("[[grid]]")[0] + '[[grid]]\nflip = ["water:dry", "water:lava"]'
    )
    with pytest.raises(TaskError, match=r"1 of 2 runs failed.*lava"):
        sweep(file, tmp_path / "out", jobs=1)
    assert len(list(tmp_path.glob("out/runs/*/summary.json"))) == 1


@pytest.fixture
def pools(monkeypatch):
    """Trains on one thread, which starts quickly, and notes how many processes were asked for."""
    sizes = []
    monkeypatch.setattr(runner, "_pool", lambda jobs: sizes.append(jobs) or ThreadPoolExecutor(1))
    return sizes


def test_a_sweep_trains_again_when_its_inputs_change(tmp_path, pools):
    def paint(name, seed):
        (path := tmp_path / "fleet" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(seed).integers(256, size=(8, 8), dtype="u1")).save(
            path
        )

    def outdated():
        sweep(file, out := tmp_path / "out")
        assert len(list(out.glob("runs/*/summary.json"))) == 2
        return len(list(out.glob("outdated/*/summary.json")))

    folders = ("vehicles/a", "vehicles/b", "validation", "test")
    names = [f"{at}/{name}/{n}.png" for at in folders for name in ("dry", "wet") for n in range(6)]
    for seed, name in enumerate(names):
        paint(name, seed)
    (attack := tmp_path / "own.py").write_text(
        "from testbed import attack\nclass A(attack.Attack): ..."
    )
    (file := tmp_path / "sweep.toml").write_text(
        '[grid]\ndata = "fleet"\npartition = "folders"\nmodel = "tiny_cnn"\ntrain = "head"\n'
        'rounds = 1\nflip = "wet:dry"\nattack = "own.py"\ndefense = "fedavg"\nfigures = []\n'
        "calibrate = [false, true]"
    )
    assert outdated() == 0
    paint(names[0], 0)  # a new file with the same pixels
    assert outdated() == 0
    paint(names[-1], 99)
    assert outdated() == 2
    (tmp_path / "fleet" / names[0]).rename(tmp_path / "fleet/vehicles/b/dry/moved.png")
    assert outdated() == 4
    attack.write_text(attack.read_text() + "  # edited")
    assert outdated() == 6


@pytest.mark.parametrize(
    ("device", "train", "jobs", "processes"),
    [
        ("cpu", "full", None, [16]),
        ("cuda", "full", None, [1]),
        ("cuda", "full", 3, [3]),
        ("cuda", "head", None, [1, 16]),
    ],
)
def test_runs_fill_the_cores_but_not_a_gpu(
    tmp_path, monkeypatch, pools, device, train, jobs, processes
):
    trained = []
    monkeypatch.setattr(runner, "cores", lambda: 16)
    monkeypatch.setattr(runner, "choose_hardware", lambda _: Hardware(device, "float32"))
    monkeypatch.setattr(runner, "_run", lambda settings, out, jobs: trained.append(out))
    base = FILE.partition("[[grid]]")[0]
    (file := tmp_path / "sweep.toml").write_text(
        f'{base}[grid]\ntrain = "{train}"\nrounds = {list(range(1, 21))}'
    )
    runs = {tmp_path / n: run for cell in read_plan(file)[0].cells for n, run in cell.runs.items()}
    assert runner.run_all(runs, jobs) == {}
    assert (pools, trained) == (processes, list(runs))


@pytest.mark.parametrize("file", sorted(EXPERIMENTS.glob("*.toml")), ids=lambda file: file.name)
def test_the_shipped_grids_are_valid(file):
    runs = [run for grid in read_plan(file) for cell in grid.cells for run in cell.runs.values()]
    assert all(callable(find_defence(name)) for name in {run.defense for run in runs})
