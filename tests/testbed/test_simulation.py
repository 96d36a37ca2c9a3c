"""Whole simulated runs: their results, their folder and their sameness."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache

from defend_cli.main import main
from road_task.models import TIMM_NAMES
from server.store import RunFolder, StoreError
from testbed import estimate, local_grid
from testbed.scenario import Scenario
from testbed.settings import SimulationSettings
from testbed.simulation import simulate

SMALL = {
    "model": "tiny_cnn",
    "classes": "dry,water,ice",
    "train_size": 300,
    "test_size": 150,
    "validation_per_class": 20,
    "clients": 12,
    "per_round": 8,
    "rounds": 6,
    "samples_per_client": 40,
}
COMMAND = [sys.executable, "-m", "defend_cli", "simulate"]


def small(**changes):
    return SimulationSettings(**SMALL | changes)


def options(**changes):
    return [f"--{name.replace('_', '-')}={value}" for name, value in (SMALL | changes).items()]


def story(path):
    folder = RunFolder(path)
    return folder.summary(), [record["verdicts"] for record in folder.rounds()]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    out = tmp_path_factory.mktemp("reference")
    simulate(small(workers=1), out)
    return out


def test_the_summary_has_its_keys_and_every_sampled_client_a_verdict(reference):
    summary, verdicts = story(reference)
    assert summary.keys() >= {"gacc", "srec", "asr", "attackers_excluded", "honest_excluded"}
    assert (summary["rounds"], summary["revoked"], summary["synthetic"]) == (6, 0, True)
    assert summary["attackers"] == sum(
        map(bool, RunFolder(reference).truth()["malicious"].values())
    )
    assert [len(each) for each in verdicts] == [8] * 6
    assert all(verdict["reason"] for each in verdicts for verdict in each.values())


def test_workers_and_the_order_of_replies_change_nothing(reference, tmp_path, monkeypatch):
    serve, delays = local_grid.LocalGrid._serve, np.random.default_rng(0)

    def late(grid, message):
        time.sleep(delays.uniform(0, 0.05))
        return serve(grid, message)

    monkeypatch.setattr(local_grid.LocalGrid, "_serve", late)
    simulate(small(workers=5), tmp_path)
    assert story(tmp_path) == story(reference)


def test_flowers_simulation_runtime_gives_the_same_run(reference, tmp_path):
    subprocess.run([*COMMAND, *options(engine="flower", workers=2, out=tmp_path)], check=True)
    assert story(tmp_path) == story(reference)


def test_another_seed_gives_another_model(reference, tmp_path):
    assert simulate(small(seed=1), tmp_path)["model_sha256"] != story(reference)[0]["model_sha256"]


def test_a_killed_run_resumes_to_the_same_end(reference, tmp_path):
    for marker in "run.json", "rounds/000003.json":
        with subprocess.Popen([*COMMAND, *options(out=tmp_path), "--resume"]) as process:
            while not (tmp_path / marker).exists() and process.poll() is None:
                time.sleep(0.002)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert not (tmp_path / "summary.json").exists()
    assert main(["simulate", "--out", str(tmp_path), "--resume"]) == 0
    assert story(tmp_path) == story(reference)


def test_a_finished_run_can_be_given_more_rounds(reference, tmp_path):
    simulate(small(rounds=2), tmp_path)
    simulate(small(), tmp_path, resume=True)
    assert story(tmp_path) == story(reference)


@pytest.mark.parametrize(
    ("changes", "resume", "message"),
    [
        ({}, False, "already holds a run"),
        ({"alpha": 0.5}, True, r"alpha was 1\.0, not 0\.5"),
        ({"rounds": 2}, True, "has finished 6 rounds"),
    ],
)
def test_a_run_is_never_overwritten(reference, changes, resume, message):
    before = story(reference), (reference / "run.json").read_bytes()
    with pytest.raises(StoreError, match=message):
        simulate(small(**changes), reference, resume)
    assert (story(reference), (reference / "run.json").read_bytes()) == before


def test_other_files_and_later_formats_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StoreError, match=r"not empty.*notes\.txt"):
        simulate(small(), tmp_path, resume=True)
    (tmp_path / "run.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(StoreError, match="has format 2"):
        RunFolder(tmp_path)


def test_empty_clients_take_no_part(tmp_path):
    simulate(
        small(samples_per_client=None, clients=60, per_round=30, alpha=0.05, rounds=2), tmp_path
    )
    assert {"empty", "accepted"} <= {v["status"] for v in story(tmp_path)[1][0].values()}


def test_a_run_of_hours_says_so_and_names_quicker_settings(monkeypatch):
    warnings = []
    monkeypatch.setattr(estimate.log, "warning", lambda text, *_: warnings.append(text))
    estimate.warn_if_slow(Scenario(small()), workers=1)
    assert not warnings
    estimate.warn_if_slow(Scenario(small(rounds=999_999, samples_per_client=1000)), workers=1)
    assert "--train head" in warnings[0]


@pytest.mark.parametrize(
    ("model", "mebibytes"), [("resnet18", 21.32), ("efficientnet_b1", 12.44), ("deit_tiny", 10.54)]
)
def test_the_papers_models_have_its_sizes_and_train_a_round(tmp_path, model, mebibytes):
    from road_task.models import Classifier

    network = Classifier(SimulationSettings(model=model), classes=6)
    assert round(2 * sum(p.numel() for p in network.parameters()) / 2**20, 2) == mebibytes
    sizes = {"clients": 2, "samples_per_client": 16, "rounds": 1, "epochs": 2, "test_size": 6}
    settings = small(
        model=model, weights="random", image_size=32, defense="fedavg", recipe="paper", **sizes
    )
    simulate(settings, tmp_path)
    before, after = Scenario(settings).learner.initial(0), RunFolder(tmp_path).checkpoint().model
    assert all(not np.array_equal(before[n], after[n]) for n in before if after[n].ndim > 1)
    assert all(after[name].dtype == before[name].dtype for name in before)


@pytest.mark.parametrize("pretrained", [False, True])
def test_on_real_images_the_attack_hurts_and_the_defence_stops_it(
    shared_data, tmp_path, pretrained
):
    hub_file = f"timm/{TIMM_NAMES['resnet18']}", "model.safetensors"
    if not (weights := try_to_load_from_cache(*hub_file) if pretrained else "random"):
        pytest.skip("ResNet-18's pretrained weights have not been downloaded")

    def run(defense, malicious=0.3):
        settings = SimulationSettings(
            **{"data": shared_data / "rscd", "task": "friction", "train": "head", "image_size": 32},
            **{"samples_per_client": 300, "rounds": 40, "defense": defense, "malicious": malicious},
            weights=weights,
        )
        summary = simulate(settings, out := tmp_path / f"{defense}-{malicious}")
        last = list(RunFolder(out).rounds())[-10:]
        return summary | {"asr": np.mean([record["test"]["asr"] for record in last])}

    clean, attacked, ours = run("fedavg", 0), run("fedavg"), run("defend")
    assert attacked["asr"] > clean["asr"] + 0.15
    assert ours["asr"] < clean["asr"] + 0.07
    assert ours["honest_excluded"] == 0
    if pretrained:  # random features are nearly parallel, and a flip only moves their threshold
        assert ours["attackers_excluded"] > ours["attackers"] / 2
        assert run("defend-paper")["asr"] < clean["asr"] + 0.07
