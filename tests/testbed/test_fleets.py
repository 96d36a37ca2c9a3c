from collections import Counter

import numpy as np
import pytest
from PIL import Image

from defend_common.config import validate
from defend_common.errors import InputError
from road_task.partition import dirichlet_partition, find_looks
from server.store import RunFolder
from testbed.scenario import Scenario
from testbed.settings import SimulationSettings
from testbed.simulation import simulate

SMALL = {"model": "tiny_cnn", "train_size": 300, "test_size": 60, "clients": 10}
OWN = {"model": "tiny_cnn", "flip": "water:dry"}


def settings(**values):
    return validate(SimulationSettings, values)


def holdings(scenario):
    return [scenario.samples(index) for index in range(scenario.settings.clients)]


def write(folder, names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / name)
    return folder


@pytest.fixture
def drives(tmp_path):
    names = [
        f"2022010110{minute:02d}0{frame}1-{label}-concrete-severe.png"
        for minute in range(60)
        for frame, label in enumerate(("dry", "dry", "water"))
    ]
    return write(tmp_path / "drives", names)


@pytest.fixture
def own_fleet(tmp_path):
    folders = ["vehicles/van/dry", "vehicles/van/water", "vehicles/test/Dry", "vehicles/bus/water"]
    folders += [f"{split}/{name}" for split in ("validation", "test") for name in ("dry", "water")]
    return write(tmp_path / "fleet", [f"{folder}/{n}.png" for folder in folders for n in range(3)])


def test_a_vehicle_holds_two_drives_and_no_minute_is_shared(drives):
    values = {**OWN, "data": drives, "task": "friction", "partition": "drives", "clients": 4}
    scenario = Scenario(settings(**values))
    minutes = [{name[:12] for name in held.files()} for held in holdings(scenario)]
    order = sorted(set().union(*minutes))
    assert len(order) == sum(map(len, minutes))
    assert not {name[:12] for name in scenario.data.test.files()} & set(order)
    gaps = [(np.diff(sorted(map(order.index, own))) > 1).sum() for own in minutes]
    assert max(gaps) == 1
    resampled = holdings(Scenario(settings(**values, samples_per_client=50)))
    for held, own in zip(resampled, minutes, strict=True):
        assert len(held) == 50
        assert {name[:12] for name in held.files()} <= own
    with pytest.raises(InputError, match=r"Use at most \d+ --clients"):
        Scenario(settings(**values | {"clients": 40}))


@pytest.mark.parametrize("size", [None, 200])
def test_in_regions_most_of_a_clients_class_has_one_or_two_looks(size):
    labels, truth = np.repeat([0, 1], 1600), np.tile(np.arange(8), 400)
    features = 20 * np.eye(8)[truth] + np.random.default_rng(0).normal(size=(3200, 8))
    looks = find_looks(features, labels, 0)

    def top_two(owned):
        counts = [np.bincount(truth[own][labels[own] == 0], minlength=8) for own in owned]
        return np.sort(counts)[:, -2:].sum() / np.sum(counts)

    assert top_two(dirichlet_partition(labels, 40, 1, 0, size, looks=looks)) > 0.8
    assert top_two(dirichlet_partition(labels, 40, 1, 0, size)) < 0.5


@pytest.mark.parametrize("partition", ["dirichlet", "regions"])
def test_only_its_share_of_clients_sees_a_rare_class(partition):
    values = {**SMALL, "partition": partition, "alpha": 100, "samples_per_client": 400}
    scenario = Scenario(settings(**values, rare_class="Water"))
    water = scenario.data.classes.index("water")
    assert sum(water in held.labels for held in holdings(scenario)) == 3
    assert {len(held) for held in holdings(scenario)} == {400}


def test_cameras_alter_their_clients_and_the_test_but_not_the_validation_images():
    values = {**SMALL, "samples_per_client": 30}
    plain, mixed = Scenario(settings(**values)), Scenario(settings(**values, night=0.2, blur=0.3))

    def camera(before, after):
        if (before == after).all():
            return "plain"
        if after.mean() == pytest.approx(0.35 * before.mean(), abs=1):
            assert (after - 0.35 * before).std() == pytest.approx(4, abs=0.5)
            return "night"
        assert np.diff(after.astype(float), axis=0).std() < np.diff(1.0 * before, axis=0).std()
        return "blur"

    pairs = list(zip(holdings(plain), holdings(mixed), strict=True))
    cameras = [camera(before.read(), after.read()) for before, after in pairs]
    assert Counter(cameras) == {"plain": 5, "night": 2, "blur": 3}
    for name, (before, after) in zip(cameras, pairs, strict=True):
        assert set(before.digests == after.digests) == {name == "plain"}
    tested = Counter(map(camera, plain.data.test.read(), mixed.data.test.read()))
    assert tested == {"plain": 30, "night": 12, "blur": 18}
    assert (plain.data.validation.read() == mixed.data.validation.read()).all()
    assert set(mixed.train.digests) == {d for _, held in pairs for d in held.digests}


def test_each_folder_is_one_vehicle(own_fleet, tmp_path):
    chosen = settings(**OWN, data=own_fleet, partition="folders", rounds=1, defense="fedavg")
    scenario = Scenario(chosen)
    held = {scenario.name(at): sorted(own.labels) for at, own in enumerate(holdings(scenario))}
    assert held == {"bus": [1] * 3, "test": [0] * 3, "van": [0] * 3 + [1] * 3}
    assert (len(scenario.data.validation), len(scenario.data.test)) == (6, 6)
    assert len(scenario.malicious) == 1
    assert simulate(chosen, tmp_path / "run")["rounds"] == 1


def test_an_image_outside_the_vehicles_folders_is_refused(own_fleet):
    Image.new("RGB", (8, 8)).save(own_fleet / "vehicles/202201011000-dry-mud.png")
    with pytest.raises(InputError, match="is in no vehicle's folder"):
        Scenario(settings(**OWN, data=own_fleet, partition="folders", task="friction"))


def test_a_fleet_that_cannot_be_made_is_explained(own_fleet, drives):
    for values, message in [
        ({"partition": "folders"}, "needs --data"),
        ({"partition": "folders", "data": drives}, "vehicles/NAME/CLASS"),
        ({"partition": "folders", "data": own_fleet, "clients": 5}, "holds 3 vehicles"),
        ({"partition": "drives"}, "RSCD's file names"),
        ({"partition": "drives", "data": own_fleet}, "has none"),
        ({"data": own_fleet, "rare_class": "watr"}, "did you mean 'water'"),
        ({"night": 0.6, "blur": 0.6}, "at most 1"),
    ]:
        with pytest.raises(InputError, match=message):
            Scenario(settings(**OWN | values))


@pytest.mark.parametrize(
    "fleet",
    [
        {"data": "rscd-drives", "task": "friction", "alpha": 0.1},
        {"data": "pavements", "classes": "asphalt,concrete,grass,gravel", "night": 0.15},
    ],
    ids=["water alone", "night cameras"],
)
def test_vehicles_that_only_look_like_flippers_get_no_strike(shared_data, tmp_path, fleet):
    size = {"clients": 12, "per_round": 6, "rounds": 8, "samples_per_client": 100, "test_size": 40}
    values = fleet | size | {"data": shared_data / fleet["data"], "train_size": 800}
    simulate(settings(model="tiny_cnn", malicious=0, seed=11, **values), tmp_path)
    verdicts = [v for record in RunFolder(tmp_path).rounds() for v in record["verdicts"].values()]
    assert {verdict["status"] for verdict in verdicts} == {"accepted", "dropped"}
    assert "night" not in fleet or any("other light" in each["reason"] for each in verdicts)
