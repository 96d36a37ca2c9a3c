"""`--calibrate` and `--cost`: which model is measured and stored."""

import json

import numpy as np
import pytest

from road_task.settings import PAPER_SGD
from road_task.weights import weights_sha256
from server.records import Figures
from server.settings import RunSettings
from server.store import RunFolder, as_begun


@pytest.fixture
def run(defend, small, tmp_path):
    def run(*flags, **changes):
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        assert defend("simulate", "--out", out, *small(train="head", **changes), *flags) == 0
        return RunFolder(out)

    return run


def test_figures_of_a_matrix():
    figures = Figures(confusion=[[8, 2, 0], [0, 0, 0], [10, 5, 5]]).report([(2, 0), (0, 1)])
    assert figures["gacc"] == 13 / 30
    assert figures["balanced"] == (0.8 + 0.25) / 2
    assert figures["pairs"] == [
        {"pair": [2, 0], "srec": 0.25, "asr": 0.5, "reverse": 0.0},
        {"pair": [0, 1], "srec": 0.8, "asr": 0.2, "reverse": 0.0},
    ]
    assert figures["asr"] == 0.35
    assert Figures(confusion=[[3, 1], [0, 4]]).rates((1, 0)).reverse == 0.25


@pytest.mark.parametrize(
    ("settings", "calibrates"),
    [
        ({}, True),
        ({"calibrate": False}, False),
        ({"defense": "oracle"}, False),
        ({"defense": "defend-paper"}, False),
        ({"defense": "oracle", "calibrate": True}, True),
        ({"defense": "fedavg", "cost": "water:dry=2"}, True),
    ],
)
def test_only_the_default_defence_calibrates_unasked(settings, calibrates):
    assert RunSettings(**settings).calibrates == calibrates


def test_calibration_changes_the_stored_model_and_not_the_training(run):
    plain, calibrated = run(defense="fedavg"), run("--calibrate", defense="fedavg")
    trained, summary = plain.summary(), calibrated.summary()
    assert weights_sha256(calibrated.checkpoint().model) == trained["model_sha256"]
    assert weights_sha256(calibrated.model()) == summary["model_sha256"] != trained["model_sha256"]
    assert summary["uncalibrated"]["confusion"] == trained["confusion"] != summary["confusion"]
    assert calibrated.record(3).test.confusion == summary["confusion"]


def test_an_error_that_costs_more_is_made_less_often(run):
    even, dear = run().summary(), run(cost="Water:dry=3").summary()
    assert dear["asr"] < even["asr"]
    assert dear["reverse"] > even["reverse"]
    assert np.array_equal(dear["uncalibrated"]["confusion"], even["uncalibrated"]["confusion"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cost=water:dry"], "TRUE:PREDICTED=COST"),
        (["--cost=water:dry=0"], "above 0"),
        (["--cost=water:dry=nan"], "above 0"),
        (["--cost=watr:dry=5"], "no class 'watr'"),
        (["--cost=dry:dry=5"], "two different classes"),
        (["--cost=water:dry=5", "--cost=water:dry=2"], "each error once"),
        (["--cost=water:dry=5", "--no-calibrate"], "leave out --no-calibrate"),
    ],
)
def test_a_cost_that_cannot_be_applied_is_refused(defend, small, tmp_path, capsys, flags, message):
    assert defend("simulate", "--out", tmp_path / "run", *small(train="head"), *flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_run_from_before_a_setting_keeps_its_former_value(tmp_path):
    before = {"model": "tiny_cnn", "codec": "int8"} | PAPER_SGD
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "settings": before}))
    settings = as_begun(RunSettings(model="tiny_cnn"), tmp_path)
    assert settings.model_dump().items() >= (before | {"recipe": "paper"}).items()
    assert not settings.calibrates
