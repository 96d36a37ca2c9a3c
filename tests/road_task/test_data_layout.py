"""Labels and splits from folders, file names and zip archives."""

import shutil
import zipfile

import pytest

from road_task.data import rscd, sources
from road_task.data.layout import find_images
from road_task.data.listing import TEST, TRAIN, UNSPLIT, VALIDATION
from road_task.errors import TaskError

RSCD = {
    "train/dry_asphalt_smooth/202201261200001-dry-asphalt-smooth.jpg": "dry_asphalt_smooth",
    "train/dry_asphalt_smooth/2022070913430178wet-dry-asphalt-smooth.jpg": "dry_asphalt_smooth",
    "train/water_mud/202201261300-water-mud.jpg": "water_mud",
    "vali_20k/2022012614000012-fresh_snow.jpg": "fresh_snow",
    "test_50k/20220126150000123-wet-gravel.jpg": "wet_gravel",
}


def found(path):
    listing = find_images(path)
    rows = zip(listing.names, listing.labels, listing.splits, strict=True)
    return {name: (listing.classes[label], split) for name, label, split in rows}


@pytest.mark.parametrize("packed", [False, True])
def test_the_rscd_download_is_read_packed_or_not(write_images, packed):
    path = write_images([f"RSCD dataset-1million/{name}" for name in RSCD])
    if packed:
        shutil.make_archive(path, "zip", path)
        path = path.with_suffix(".zip")
    splits = [TRAIN, TRAIN, TRAIN, VALIDATION, TEST]
    assert found(path) == {
        f"RSCD dataset-1million/{name}": (label, split)
        for (name, label), split in zip(RSCD.items(), splits, strict=True)
    }


def test_real_rscd_names_are_all_understood(shared_data):
    listing = find_images(shared_data / "rscd-names")
    assert (len(listing), len(listing.classes), listing.skipped) == (32, 11, ())


@pytest.mark.parametrize(
    ("task", "classes", "files"),
    [
        ("friction", ("dry", "wet", "water", "fresh_snow", "melted_snow", "ice"), 27),
        ("material", ("asphalt", "concrete", "mud", "gravel"), 24),
        ("unevenness", ("smooth", "slight", "severe"), 18),
    ],
)
def test_a_task_merges_the_fine_classes(write_images, task, classes, files):
    listing = find_images(write_images([f"{name}/a.png" for name in rscd.CLASSES])).select(task)
    assert (listing.classes, len(listing)) == (classes, files)


def test_a_task_refuses_classes_that_are_not_its_own(write_images):
    listing = find_images(write_images(["asphalt/a.png", "gravel/a.png", "grass/a.png"]))
    with pytest.raises(TaskError, match="has grass"):
        listing.select("material")
    assert listing.select("material", ["Gravel", "asphalt"]).classes == ("asphalt", "gravel")
    with pytest.raises(TaskError, match="did you mean 'gravel'"):
        listing.select(None, ["gravle"])


@pytest.mark.parametrize("validation", ["val", "Validation", "valid"])
def test_split_folders_may_be_above_or_below_the_classes(write_images, validation):
    above = ["train/a/1.png", f"{validation}/b/1.png", "TEST/a/drive 2/1.png"]
    below = ["a/train/1.png", f"b/{validation}/1.png", "a/test/1.png"]
    for folder, names in ("above", above), ("below", below):
        labels = found(write_images(names, folder))
        assert [labels[name] for name in names] == [("a", TRAIN), ("b", VALIDATION), ("a", TEST)]


def test_images_beside_the_split_folders_are_refused(write_images):
    listing = find_images(write_images(["train/a/1.png", "test/b/1.png", "a/2.png"]))
    with pytest.raises(TaskError, match=r"a/2\.png is in none of them"):
        listing.check_splits()


def test_an_image_without_a_class_is_named(write_images):
    listing = find_images(write_images(["a/1.png", "b/1.png", "stray.png"]))
    assert listing.skipped == ("stray.png: in no class folder, and its name has no label",)


def test_a_link_to_a_folder_above_is_not_followed(write_images):
    path = write_images(["a/1.png", "b/1.png"])
    (path / "a" / "loop").symlink_to(path)
    assert found(path) == {"a/1.png": ("a", UNSPLIT), "b/1.png": ("b", UNSPLIT)}


def archive(path, names):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name in names:
            file.writestr(name, bytes(1000))
    return path


def test_archives_from_macos_and_windows(tmp_path):
    path = archive(tmp_path / "A.ZIP", ["pav??/1.jpg", "__MACOSX/x/._1.jpg", "sett\\2.JPG"])
    # Like macOS, write UTF-8 without the flag for it.
    path.write_bytes(path.read_bytes().replace(b"pav??", "pavé".encode()))
    assert found(path) == {"pavé/1.jpg": ("pavé", UNSPLIT), "sett/2.JPG": ("sett", UNSPLIT)}
    assert find_images(path).source.open("sett/2.JPG").read() == bytes(1000)
    path.write_bytes(path.read_bytes().replace("pavé".encode(), "pavée".encode("cp437")))
    with pytest.raises(TaskError, match="not UTF-8"):
        find_images(path)


def test_a_cut_off_download_is_refused(tmp_path):
    path = archive(tmp_path / "a.zip", ["a/1.jpg"])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(TaskError, match="not a whole zip archive"):
        find_images(path)


def test_an_archive_past_the_limit_is_refused_unread(tmp_path):
    with open(path := tmp_path / "sparse.zip", "wb") as file:
        file.truncate(sources.MAX_ARCHIVE_BYTES + 1)
    with pytest.raises(TaskError, match="limit of 64 GiB"):
        find_images(path)


def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "bomb.zip", "w") as file:
        file.writestr("a/1.jpg", b"")
        file.getinfo("a/1.jpg").file_size = sources.MAX_ARCHIVE_BYTES + 1
    with pytest.raises(TaskError, match="limit of 64 GiB"):
        find_images(path)


def test_folders_nested_past_the_limit_are_refused(write_images):
    with pytest.raises(TaskError, match="32 nested folders"):
        find_images(write_images(["a/" * 33 + "1.png"]))


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "does not exist"), ("a.tar", "not a folder"), ("", "Found no labelled images")],
)
def test_a_path_without_data_is_explained(tmp_path, name, message):
    (tmp_path / "a.tar").touch()
    with pytest.raises(TaskError, match=message):
        find_images(tmp_path / name)
