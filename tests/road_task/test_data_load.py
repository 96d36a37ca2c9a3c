"""Whole data sets: splits, subsets, a vehicle's own images and synthetic patches."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from road_task.data import load as loading
from road_task.data.images import resize
from road_task.data.load import load, load_labelled
from road_task.data.settings import DataSettings
from road_task.data.splitting import balanced_quotas
from road_task.errors import TaskError

PLAIN = [f"{name}/{number}.png" for name in "abc" for number in range(20)]


def splits(data):
    return [part.digests.tolist() for part in (data.train, data.validation, data.test)]


def counts(samples):
    return np.bincount(samples.labels).tolist()


def test_splits_are_disjoint_complete_and_seeded(write_images):
    chosen = DataSettings(data=write_images(PLAIN))
    data = load(chosen, 16, seed=0)
    assert list(map(counts, (data.train, data.validation, data.test))) == [[12] * 3, *[[4] * 3] * 2]
    assert len(set().union(*splits(data))) == 60
    assert splits(load(chosen, 16, seed=0)) == splits(data) != splits(load(chosen, 16, seed=1))


def test_an_archive_gives_the_samples_of_its_folder(write_images):
    folder = write_images(PLAIN)
    packed = shutil.make_archive(folder, "zip", folder.parent, folder.name)
    first, second = (load(DataSettings(data=path), 16, 0) for path in (folder, packed))
    assert (first.classes, splits(first)) == (second.classes, splits(second))


@pytest.mark.parametrize("seed", range(3))
def test_frames_of_one_minute_stay_together(write_images, picture, seed):
    names = [
        f"2022012612{minute:02}{frame:02}1-{label}.jpg"
        for minute in range(12)
        for frame, label in enumerate(["dry-mud", "dry-mud", "water-mud", "water-mud"])
    ]
    minute_of = {resize(picture(at), 16).tobytes(): at // 4 for at in range(len(names))}
    data = load(DataSettings(data=write_images(names), task="friction"), 16, seed)
    minutes = [
        {minute_of[image.tobytes()] for image in part.read()}
        for part in (data.train, data.validation, data.test)
    ]
    assert all(minutes) and sum(map(len, minutes)) == 12
    assert (data.flip, data.hazard) == (("water", "dry"), (0, 2))


def test_a_copy_of_a_test_image_is_not_trained_on(write_images):
    folder = write_images([f"train/{name}" for name in PLAIN] + [f"test/{c}/0.png" for c in "abc"])
    shutil.copy(folder / "test/a/0.png", folder / "train/a/copy.png")
    train, validation, test = splits(load(DataSettings(data=folder), 16, 0))
    assert len(test) == 3 and not set(test) & {*train, *validation}


@pytest.mark.parametrize("by_name", [False, True])
def test_subsets_are_balanced_and_full_despite_unreadable_files(write_images, monkeypatch, by_name):
    monkeypatch.setattr(loading, "DECODE_ALL_UP_TO", 10 if by_name else 1000)
    folder = write_images(PLAIN)
    for number in range(5):
        (folder / f"a/{number}.png").write_bytes(b"")
    data = load(DataSettings(data=folder, train_size=18, test_size=3), 16, 0)
    assert (counts(data.train), counts(data.test)) == ([6, 6, 6], [1, 1, 1])
    assert data.skipped and all(problem.startswith("a/") for problem in data.skipped)
    with pytest.raises(TaskError, match="--train-size is 99"):
        load(DataSettings(data=folder, train_size=99), 16, 0)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 50), min_size=1, max_size=6), st.data())
def test_quotas_are_as_equal_as_the_classes_allow(available, data):
    size = data.draw(st.integers(len(available), sum(available)))
    quotas = balanced_quotas(np.array(available), size, "train")
    assert quotas.sum() == size and (quotas <= available).all()
    assert (quotas[quotas < available] >= quotas.max() - 1).all()


@pytest.mark.parametrize(
    ("names", "message"),
    [(PLAIN[:20], "at least two classes"), (PLAIN[:21], "There are no .* images of b")],
)
def test_too_little_data_is_explained(write_images, names, message):
    with pytest.raises(TaskError, match=message):
        load(DataSettings(data=write_images(names)), 16, 0)


def test_a_vehicle_uses_the_servers_class_numbers(write_images):
    folder = write_images(["Fresh-Snow/1.png", "Fresh-Snow/2.png", "grass/1.png"])
    own = load_labelled(folder, 16, ["sett", "grass", "dry", "fresh_snow"])
    assert counts(own.samples) == [0, 1, 0, 2]
    with pytest.raises(TaskError, match=r"server does not know.*'grass'"):
        load_labelled(folder, 16, ["dry", "fresh_snow"])


def test_a_vehicle_merges_rscd_classes_into_the_servers(write_images):
    folder = write_images(["water_mud/1.png", "water_gravel/1.png", "dry_mud/1.png"])
    assert counts(load_labelled(folder, 16, ["dry", "wet", "water"]).samples) == [1, 0, 2]


def test_the_real_rscd_extract_keeps_its_official_split(shared_data):
    data = load(DataSettings(data=shared_data / "rscd", task="friction"), 32, 0)
    assert list(map(counts, (data.train, data.test))) == [[1100, 1100], [250, 250]]


@pytest.mark.parametrize(("task", "classes"), [("friction", 6), ("material", 4), ("unevenness", 3)])
def test_synthetic_patches_can_be_learnt_but_not_perfectly(task, classes):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    def statistics(samples):
        pixels = samples.read().astype(float)
        levels = np.percentile(pixels, [2, 50, 98], axis=(1, 2))
        return np.hstack([*levels, np.diff(pixels, axis=1).std(axis=(1, 2))])

    sizes = {"train_size": 100 * classes, "test_size": 100 * classes}
    data = load(DataSettings(task=task, **sizes), 32, 0)
    assert data.synthetic and counts(data.train) == [100] * classes
    assert len(set().union(*splits(data))) == 240 * classes
    model = LinearDiscriminantAnalysis().fit(statistics(data.train), data.train.labels)
    assert 1 / classes + 0.15 < model.score(statistics(data.test), data.test.labels) < 0.95


def test_synthetic_patches_do_not_depend_on_the_cache(monkeypatch, tmp_path):
    def patches(cache, *sizes):
        monkeypatch.setenv("DEFEND_CACHE", str(tmp_path / cache))
        chosen = [DataSettings(task="unevenness", train_size=n, test_size=3) for n in sizes]
        return [load(each, 32, 0) for each in chosen][-1].train.read()

    assert np.array_equal(patches("fresh", 330), patches("used", 30, 330))
