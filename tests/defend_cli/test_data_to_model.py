"""From a folder of images to a model file and its predictions, through the command."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from defend_cli.main import main
from road_task.model_file import read_weights

CLASSES = ["<script>", "=fresh_snow", "pavé"]
SMALL = "--model tiny_cnn --defense fedavg --clients 3 --per-round 3 --rounds 2 --malicious 0"


def picture(label, number):
    noise = np.random.default_rng([label, number]).integers(80, size=(24, 16), dtype=np.uint8)
    return Image.fromarray(noise + np.uint8(80 * label))


def save_untidily(image, folder, number):
    """Saves the same pixels in one of the forms in which people have them."""
    rotated = Image.Exif()
    rotated[0x0112] = 6
    image, name, options = [
        (image.convert("RGB"), "IMG {}.PNG", {}),
        (image, "grey é {}.png", {}),
        (image.convert("P"), "palette{}.png", {}),
        (image.convert("RGBA"), "alpha{}.png", {}),
        (image.convert("RGB"), "{}.WebP", {"lossless": True}),
        (Image.fromarray(np.asarray(image).astype(np.uint16) * 257), "deep{}.png", {}),
        (image.rotate(90, expand=True), "turned{}.png", {"exif": rotated}),
        (image, "drive 2/{}.JPG", {"format": "BMP"}),
    ][number % 8]
    (path := folder / name.format(99 - number)).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def train(data, out, *more):
    assert main(["simulate", *SMALL.split(), "--data", str(data), "--out", str(out), *more]) == 0
    return json.loads((out / "summary.json").read_text())


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    root = tmp_path_factory.mktemp("work")
    spellings = [["<script>"], ["=Fresh-Snow", "=fresh snow"], ["PAVE\u0301", "pavé"]]
    for label, name in enumerate(CLASSES):
        (root / "tidy" / name).mkdir(parents=True)
        for number in range(16):
            image = picture(label, number)
            image.convert("RGB").save(root / "tidy" / name / f"{number}.png")
            spelled = spellings[label][number % len(spellings[label])]
            save_untidily(image, root / "untidy/My photos" / spelled, number)
    clutter = [".DS_Store", "pavé/._1.png", "pavé/Thumbs.db", "../__MACOSX/pavé/1.png", "notes.txt"]
    for name in [*clutter, "pavé/broken.jpg"]:
        (path := root / "untidy/My photos" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("no image")
    return root


def test_an_untidy_folder_trains_the_model_of_its_tidy_twin(work, tmp_path):
    packed = shutil.make_archive(tmp_path / "untidy", "zip", work / "untidy")
    rows = [f"{path};{path.parent.name}" for path in (work / "tidy").glob("*/*")]
    (tmp_path / "labels.csv").write_text("\n".join(["File;Label", *rows]), "utf-8")
    fewer = shutil.copytree(work / "tidy", tmp_path / "fewer")
    (fewer / "pavé/0.png").unlink()
    sources = [work / "tidy", work / "untidy", packed, tmp_path / "labels.csv", fewer]
    *same, other = [train(s, tmp_path / str(at))["model_sha256"] for at, s in enumerate(sources)]
    assert len(set(same)) == 1 and other not in same


def test_inspect_counts_images_and_names_the_unreadable(work, capsys):
    assert main(["data", "inspect", str(work / "untidy"), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert list(found["counts"].values()) == [{"unsplit": 16}] * 3
    assert main(["data", "inspect", str(work / "untidy")]) == 0
    assert "Skipped: 1.\n  My photos/pavé/broken.jpg: not a JPEG" in capsys.readouterr().out


@pytest.mark.parametrize(("mode", "name"), [("full", "m.safetensors"), ("head", "m.onnx")])
def test_an_export_predicts_as_the_run_did(work, tmp_path, capsys, monkeypatch, mode, name):
    data = tmp_path / "data"
    shutil.copytree(work / "tidy", data / "train")
    for label, folder in enumerate(CLASSES):
        (data / "test" / folder).mkdir(parents=True)
        for number in range(20, 25):
            picture(label, number).save(data / "test" / folder / f"{number}.png")
    train(data, tmp_path / "run", "--train", mode, "--epochs", "10", "--batch-size", "4")
    assert main(["export", str(tmp_path / "run"), "--to", str(tmp_path / name)]) == 0
    capsys.readouterr()

    monkeypatch.chdir(data / "test")
    assert main(["predict", str(tmp_path / name), *CLASSES, "--csv"]) == 0
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == ["file", "class", "p(<script>)", "p(=fresh_snow)", "p(pavé)"]
    assert rows[5][0] == "'=fresh_snow/20.png"
    written = ["<script>", "'=fresh_snow", "pavé"]
    predicted = np.reshape([written.index(row[1]) for row in rows], (3, 5))
    record = json.loads((tmp_path / "run/rounds/000002.json").read_text())
    assert [np.bincount(r, minlength=3).tolist() for r in predicted] == record["test"]["confusion"]
    assert len(set(predicted.flat)) > 1

    assert main(["predict", str(tmp_path / name), str(work / "untidy"), "--json"]) == 1
    printed = capsys.readouterr()
    assert len(list(map(json.loads, printed.out.splitlines()))) == 48
    assert "broken.jpg" in printed.err


def test_export_neither_harms_a_run_nor_passes_on_a_wrong_model(work, tmp_path, capsys):
    def refusal(to):
        assert main(["export", str(tmp_path), "--to", str(tmp_path / to)]) == 2
        return capsys.readouterr().err

    train(work / "tidy", tmp_path)
    assert "belongs to the run" in refusal("model.safetensors")
    model = tmp_path / "model.safetensors"
    model.write_bytes(model.read_bytes()[:-4] + b"1234")
    assert "model.safetensors is damaged" in refusal("car.onnx")


def test_an_unfinished_run_exports_the_model_of_its_last_round(work, tmp_path, capsys):
    summary = train(work / "tidy", run := tmp_path / "run")
    (run / "summary.json").unlink()
    (run / "model.safetensors").unlink()
    assert main(["export", str(run), "--to", str(car := tmp_path / "car.safetensors")]) == 0
    assert "after round 2" in capsys.readouterr().out
    assert read_weights(car)[0].model_sha256 == summary["model_sha256"]
