"""Data sets as Kaggle, Roboflow and others publish them."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from defend_cli.main import main
from road_task.data.images import read_image
from road_task.data.layout import find_images
from road_task.data.listing import TEST, TRAIN, UNSPLIT, VALIDATION
from road_task.data.load import load, load_labelled
from road_task.data.settings import DataSettings
from road_task.data.sources import Folder
from road_task.errors import TaskError


def found(path, expected=()):
    listing = find_images(path, expected)
    rows = zip(listing.names, listing.labels, listing.splits, strict=True)
    return {name: (listing.classes[label], split) for name, label, split in rows}


def grid(outer, inner):
    return [f"{first}/{second}/1.png" for first in outer for second in inner]


@pytest.mark.parametrize(
    "splits",
    [
        {"seg_train/seg_train": TRAIN, "seg_test/seg_test": TEST},
        {"training_set": TRAIN, "test_set": TEST},
        {"Train Images": TRAIN, "valSet": VALIDATION, "testdata": TEST},
        {"x/train2017": TRAIN, "x/val2017": VALIDATION},
        {"trainval": TRAIN, "dev": VALIDATION, "holdout": TEST},
        {"Signs_Final_Training/Images": TRAIN, "Test_v2/Images": TEST},
        {"train/part 1": TRAIN, "train/part 2": TRAIN, "test": TEST},
        {"fold1": UNSPLIT, "fold2": UNSPLIT},
        {"2024-05-01": UNSPLIT, "2024-05-02": UNSPLIT},
    ],
    ids=str,
)
@pytest.mark.parametrize("classes", [("dry", "wet"), ("0", "1"), ("bus", "train")], ids=str)
def test_folders_above_the_classes_are_not_classes(write_images, splits, classes):
    assert found(write_images(grid(splits, classes))) == {
        f"{folder}/{name}/1.png": (name, split)
        for folder, split in splits.items()
        for name in classes
    }


def test_a_folder_can_name_its_class_and_its_split(write_images):
    names = [f"{name}_{split}/1.png" for name in ("cat", "dog") for split in ("train", "test")]
    labels = [(name, split) for name in ("cat", "dog") for split in (TRAIN, TEST)]
    assert found(write_images(names)) == dict(zip(names, labels, strict=True))


@pytest.mark.parametrize("classes", [("bullet_train", "test_tube"), ("bus", "train"), ("v1", "v2")])
def test_a_class_may_sound_like_a_split(write_images, classes):
    listing = find_images(write_images([f"{name}/1.png" for name in classes]))
    assert (listing.classes, set(listing.splits)) == (classes, {UNSPLIT})


def test_images_to_predict_are_named(write_images):
    names = [*grid(["seg_train", "seg_test"], "ab"), "seg_pred/seg_pred/1.png"]
    listing = find_images(write_images(names))
    assert listing.classes == ("a", "b")
    assert listing.skipped == ("seg_pred/seg_pred/1.png: in a folder of images to predict",)


@pytest.mark.parametrize(
    "names",
    [
        grid(["entrenamiento", "prueba"], ["dry", "wet"]),
        grid(["front", "rear"], ["dry", "wet"]),
        [*grid(["roads"], ["dry", "wet"]), "examples/1.png"],
        [*grid(["extra"], ["dry", "wet"]), "dry/1.png", "wet/1.png"],
    ],
)
def test_two_levels_that_could_be_the_classes_need_a_choice(write_images, names):
    with pytest.raises(TaskError, match=r"or those in them: dry, wet.*--classes"):
        find_images(folder := write_images(names))
    assert find_images(folder, ["dry", "wet"]).classes == ("dry", "wet")
    assert names[0].split("/")[0] in find_images(folder, [names[0].split("/")[0]]).classes


def test_expected_classes_leave_wrappers_other_classes_and_rscd_names_as_they_are(write_images):
    names = ["all/train/dry/1.png", "all/train/slush/1.png", "all/test/202201261300-wet-mud.jpg"]
    labels = [("dry", TRAIN), ("slush", TRAIN), ("wet_mud", TEST)]
    assert found(write_images(names), ["dry", "wet"]) == dict(zip(names, labels, strict=True))


def test_folders_below_the_classes_are_not_classes(write_images):
    assert find_images(write_images(grid(["dry", "wet"], ["day", "night"]))).classes[0] == "dry"
    assert find_images(write_images(grid("ab", ["drive 1", "drive 2"]), "x")).classes == ("a", "b")
    with pytest.raises(TaskError, match="'images' does not look like one"):
        find_images(write_images(["images/1.png", "masks/1.png"], "masks"))


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *(("a.jfif", "JPEG"), ("a.AVIF", "AVIF"), ("a.ppm", "PPM"), ("a.gif", "GIF")),
        *(("a.tga", "TGA"), ("a.jp2", "JPEG2000"), ("a.jpg_large", "JPEG"), ("1234", "PNG")),
    ],
)
def test_what_pillow_reads_is_read_whatever_its_name(write_images, name, form):
    (folder := write_images(["dry/1.png"]) / "wet").mkdir()
    Image.new("RGB", (16, 16), (0, 90, 200)).save(folder / name, form)
    (folder / "README").write_text("BMW, front camera")
    own = load_labelled(folder.parent, 16, None)
    assert (own.classes, own.skipped) == (("dry", "wet"), ())
    assert np.allclose(own.samples.read(own.samples.labels == 1), (0, 90, 200), atol=4)


def test_a_16_bit_pgm_keeps_its_range(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 4095\n" + np.array([0, 2048], ">u2").tobytes())
    assert np.asarray(read_image(Folder(tmp_path), "a.pgm"))[0, :, 0].tolist() == [0, 128]


def test_other_images_and_archives_are_named(write_images):
    folder = write_images(["dry/1.png"])
    (folder / "dry/2.HEIC").write_bytes(heic := b"\0\0\0\x18ftypheic" + bytes(20))
    (folder / "dry/3").write_bytes(heic)
    (folder / "dry/4.eps").write_bytes(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 4 4\n")
    (folder / "ice.zip").touch()
    skipped = load_labelled(folder, 16, None).skipped
    assert [text.partition(":")[0] for text in skipped] == [
        *("dry/2.HEIC", "dry/3", "dry/4.eps", "ice.zip")
    ]


@pytest.mark.parametrize("passed", ["", "train.csv", "zip"])
def test_a_kaggle_competition(write_images, passed):
    folder = write_images([f"{split}/{n}.png" for split in ("train", "test") for n in range(3)])
    (folder / "train.csv").write_text("id,label\n0,1.0\n1,0\n")
    (folder / "test.csv").write_text("id\n0\n1\n")
    (folder / "sample_submission.csv").write_text("id,label\n2,0\n")
    if passed == "zip":
        shutil.make_archive(folder, "zip", folder)
    path = folder.with_suffix(".zip") if passed == "zip" else folder / passed
    assert found(path) == {"train/0.png": ("1", TRAIN), "train/1.png": ("0", TRAIN)}
    assert "train/2.png" in find_images(path).unlisted


def test_a_damaged_csv_in_an_archive_is_named(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as file:
        file.writestr("train.csv", "id,label")
    path.write_bytes(path.read_bytes().replace(b"id,label", b"id,lebal"))
    with pytest.raises(TaskError, match=r"a\.zip/train\.csv: Bad CRC"):
        find_images(path)


def test_a_roboflow_export(write_images):
    splits = {"train": TRAIN, "valid": VALIDATION, "test": TEST}
    folder = write_images([f"{split}/{n}.png" for split in splits for n in range(3)])
    for split in splits:
        (folder / split / "_classes.csv").write_text(
            "filename, Dry, train, Unlabeled\n0.png, 1, 0, 0\n1.png, 0, 1, 0\n2.png, 0, 0, 1\n"
        )
    assert found(folder) == {
        f"{split}/{number}.png": (name, code)
        for split, code in splits.items()
        for number, name in enumerate(["Dry", "train"])
    }
    assert len(find_images(folder).skipped) == 3
    assert find_images(folder / "valid/_classes.csv").classes == ("Dry", "train")


@pytest.mark.parametrize(
    "names",
    [
        [f"dry/{n}.png" for n in range(30)],
        [f"dry/{n}.png" for n in range(30)] + ["wet/1.png"],
        [*grid(["train", "test"], ["dry", "wet"]), "dry/1.png"],
        [f"train/{c}/{n}.png" for c in ("dry", "wet") for n in range(30)] + ["test/dry/1.png"],
    ],
    ids=["one class", "one image", "partly split", "class missing from test"],
)
def test_inspect_warns_of_what_training_refuses(write_images, capsys, names):
    with pytest.raises(TaskError) as refusal:
        load(DataSettings(data=(folder := write_images(names))), 16, 0)
    assert main(["data", "inspect", str(folder)]) == 0
    assert f"training would refuse this data. {refusal.value}" in capsys.readouterr().out


def test_inspect_warns_of_too_few_validation_images_and_of_nothing_else(write_images, capsys):
    def warnings(count):
        folder = write_images([f"{c}/{n}.png" for c in "ab" for n in range(count)], str(count))
        main(["data", "inspect", str(folder), "--json"])
        return json.loads(capsys.readouterr().out)["warnings"]

    assert "a has 1, b has 1" in warnings(5)[0]
    assert warnings(60) == []
