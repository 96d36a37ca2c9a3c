"""`--from`: a run that continues an earlier model."""

import shutil

import numpy as np
import pytest

from road_task.weights import HEAD
from server.store import RunFolder

STANDING_STILL = {"learning_rate": 1e-12, "defense": "fedavg", "rounds": 1, "codec": "float32"}


@pytest.fixture
def continued(defend, small, tmp_path):
    def continued(source, name="next", **changes):
        options = small(**{"model": None, "from_": source} | changes)
        assert defend("simulate", "--out", tmp_path / name, *options) == 0
        return RunFolder(tmp_path / name)

    return continued


@pytest.mark.parametrize("train", ["head", "full"])
def test_a_run_begins_where_the_earlier_one_ended(trained, continued, train):
    earlier, run = RunFolder(trained / train), continued(trained / train, rounds=1)
    assert (run.settings["model"], run.settings["train"]) == ("tiny_cnn", train)
    assert run.settings["learning_rate"] == {"head": 0.03, "full": 0.01}[train]
    assert earlier.summary()["gacc"] > 0.5
    assert run.gate().overall.old == earlier.summary()["gacc"]
    assert run.summary()["gacc"] > earlier.summary()["gacc"] - 0.05


def test_an_exported_model_gives_its_answers_again(trained, continued, defend, tmp_path):
    model = tmp_path / "car.safetensors"
    assert defend("export", trained / "full", "--to", model) == 0
    run = continued(model, train="head", **STANDING_STILL)
    assert run.summary()["confusion"] == RunFolder(trained / "full").summary()["confusion"]
    assert run.gate().ship


def test_classes_match_by_name_with_more_and_fewer(trained, continued):
    earlier = RunFolder(trained / "head")
    run = continued(earlier.path, classes="wet,ice,water", flip=None, **STANDING_STILL)
    for layer in HEAD:
        old = dict(zip(earlier.classes, earlier.model()[layer], strict=True))
        new = dict(zip(run.classes, run.model()[layer], strict=True))
        assert np.allclose([new["ice"], new["water"]], [old["ice"], old["water"]], atol=1e-6)
        assert np.allclose(new["wet"], (old["ice"] + old["water"]) / 2, atol=1e-6)
    assert "lacks the class dry" in run.gate().reason


def test_an_unfinished_run_is_exported_and_continued_as_it_would_ship(
    trained, continued, defend, tmp_path
):
    stopped = shutil.copytree(trained / "full", tmp_path / "stopped")
    for name in "summary.json", "model.safetensors":
        (stopped / name).unlink()
    assert defend("export", stopped, "--to", tmp_path / "early.safetensors") == 0
    run = continued(stopped, train="head", **STANDING_STILL)
    assert run.summary()["confusion"] == RunFolder(trained / "full").summary()["confusion"]


def test_a_run_resumes_to_the_same_end_when_its_source_has_gone(
    trained, continued, defend, tmp_path
):
    model = tmp_path / "car.safetensors"
    assert defend("export", trained / "head", "--to", model) == 0
    whole = continued(model, "whole", train="head", rounds=3)
    halted = continued(model, train="head", rounds=1)
    model.unlink()
    assert defend("simulate", "--out", halted.path, "--resume", "--rounds", 3) == 0
    assert halted.summary() == whole.summary()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "resnet18"}, "holds tiny_cnn, not resnet18"),
        ({"image_size": 64}, "takes images of 32 px"),
        ({"weights": "random"}, "--from or --weights"),
        ({"from_": "nowhere.safetensors"}, "does not exist"),
        ({"from_": "."}, "not a run folder"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(
    trained, defend, small, tmp_path, capsys, changes, message
):
    options = small(**{"from_": trained / "head"} | changes)
    assert defend("simulate", "--out", tmp_path / "next", *options) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "next").exists()
