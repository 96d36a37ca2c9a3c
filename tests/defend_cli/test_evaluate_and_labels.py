"""Real exported models, whose output layers are set so that their answers are known."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from defend_cli.main import main
from road_task.export import export
from road_task.learner import make_learner
from road_task.settings import TrainingSettings

SETTINGS = TrainingSettings(model="tiny_cnn", image_size=16, device="cpu")


@pytest.fixture
def model(tmp_path):
    """Exports a model that always answers the last of its classes."""

    def write(*classes):
        weights = make_learner(SETTINGS, len(classes)).initial(0)
        weights["head.weight"] = np.zeros_like(weights["head.weight"])
        weights["head.bias"] = 4 * np.arange(len(classes), dtype="f4")
        path = tmp_path / f"{'-'.join(classes)}.safetensors"
        export(SETTINGS, classes, weights, {}, path)
        return path

    return write


@pytest.fixture
def data(tmp_path):
    for name, count in ("dry", 3), ("water", 17), ("ice", 4):
        (folder := tmp_path / "data" / name).mkdir(parents=True)
        for number in range(count):
            Image.new("RGB", (8, 8), (number, count, 0)).save(folder / f"{number}.png")
    return tmp_path / "data"


@pytest.fixture
def defend(capsys):
    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in words else out, err

    return run


def test_models_are_compared_on_the_same_images_with_classes_matched_by_name(defend, model, data):
    models = model("water", "dry"), model("ice", "Dry", "water")
    (old, new), _ = defend("evaluate", *models, "--data", data, "--json")
    assert [old["model"], new["model"]] == list(map(str, models))
    assert (old["gacc"], old["balanced"], old["lacks"]) == (3 / 24, 1 / 3, ["ice"])
    assert (new["gacc"], new["recall"]) == (17 / 24, {"water": 1, "Dry": 0, "ice": 0})
    assert new["confusion"] == [[17, 0, 0], [3, 0, 0], [4, 0, 0]]
    low, high = new["intervals"]["gacc"]
    assert low < new["gacc"] < high
    change = new["comparison"]
    assert [change[key] for key in ("images", "gained", "lost", "significant")] == [20, 17, 3, True]
    assert {name: each["significant"] for name, each in change["recall"].items()} == {
        "water": True,
        "Dry": False,
    }
    assert "better, by more than chance" in defend("evaluate", *models, "--data", data)[0]
    assert "by more than" not in defend("evaluate", models[0], models[0], "--data", data)[0]


def test_what_is_left_out_is_named(defend, model, data):
    (data / "dry/0.png").write_text("no image")
    (result,), log = defend("evaluate", model("dry", "water"), "--data", data, "--json")
    assert (result["images"], result["gacc"]) == (19, 17 / 19)
    assert "4 images of 'ice'" in log and "Skipped dry/0.png" in log
    assert "has none of" in defend("evaluate", model("mud", "tar"), "--data", data, status=2)[1]


def test_training_images_do_not_flatter_the_figures(defend, model, data, tmp_path):
    shutil.copytree(data / "water", tmp_path / "set/train/water")
    shutil.copytree(data / "dry", tmp_path / "set/test/dry")
    words = "evaluate", model("dry", "water"), "--data", tmp_path / "set"
    assert defend(*words, "--json")[0][0]["recall"] == {"dry": 0}
    assert defend(*words, "--json", "--split", "all")[0][0]["images"] == 20
    assert "no validation split" in defend(*words, "--split", "validation", status=2)[1]


def test_a_run_folder_is_a_model(defend, data, tmp_path):
    options = "--model tiny_cnn --image-size 16 --clients 2 --per-round 2 --rounds 1 --malicious 0"
    sizes = "--task friction --classes dry,water --train-size 20 --test-size 10"
    defend("simulate", *f"{options} {sizes}".split(), "--out", tmp_path / "run")
    defend("export", tmp_path / "run", "--to", file := tmp_path / "run.safetensors")
    (of_run, of_file), _ = defend("evaluate", tmp_path / "run", file, "--data", data, "--json")
    assert of_run["confusion"] == of_file["confusion"] and of_run["images"] == 20


def test_labels_lists_the_least_likely_labels_first(defend, model, data):
    words = "labels", model("ice", "dry", "water"), data
    doubted, log = defend(*words, "--json")
    assert [each["label"] for each in doubted] == ["ice"] * 4 + ["dry"] * 3
    assert doubted[0]["file"] == str(data / "ice/0.png") and doubted[0]["predicted"] == "water"
    assert "doubts 7 of 24 labels" in log
    assert len(defend(*words, "--json", "--below", 0.01)[0]) == 4
    assert "must be a probability" in defend(*words, "--below", 20, status=2)[1]


def test_a_label_stays_text_in_a_spreadsheet(defend, model, data):
    (data / "dry").rename(data / "=1+1")
    out, _ = defend("labels", model("=1+1", "water"), data, "--csv")
    assert {row["label"] for row in csv.DictReader(out.splitlines())} == {"'=1+1"}
