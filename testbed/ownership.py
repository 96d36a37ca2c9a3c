"""Which training images each client of a simulated fleet holds, and through which camera."""

from dataclasses import replace

import numpy as np

from road_task import partition
from road_task.data import rscd
from road_task.data.cameras import CAMERAS, deal_cameras, through
from road_task.data.names import class_number
from road_task.data.samples import DataSet, Samples
from road_task.data.vehicles import vehicle_numbers
from road_task.errors import TaskError
from road_task.learner import make_learner
from testbed.settings import FleetSettings


def deal(settings: FleetSettings, data: DataSet) -> tuple[Samples, list[np.ndarray]]:
    """Each image that some client holds, once for each camera, and each client's positions."""
    owned = _partition(settings, data)
    if not any(map(len, owned)):
        raise TaskError("no client holds an image: raise --rare-share")
    rng = np.random.default_rng([settings.seed, 7])
    cameras = deal_cameras(settings.clients, settings.night, settings.blur, rng)
    views = [own * len(CAMERAS) + camera for own, camera in zip(owned, cameras, strict=True)]
    used = np.unique(np.concatenate(views))
    images = through(data.train.take(used // len(CAMERAS)), used % len(CAMERAS))
    return images, [np.searchsorted(used, view) for view in views]


def with_test_cameras(settings: FleetSettings, data: DataSet) -> DataSet:
    """`data`, with the fleet's mix of cameras in each class of the test split."""
    rng = np.random.default_rng([settings.seed, 8])
    cameras = np.zeros(len(data.test), np.int64)
    for label in range(len(data.classes)):
        members = data.test.labels == label
        cameras[members] = deal_cameras(int(members.sum()), settings.night, settings.blur, rng)
    return replace(data, test=through(data.test, cameras))


def _partition(settings: FleetSettings, data: DataSet) -> list[np.ndarray]:
    train, seed, size = data.train, settings.seed, settings.samples_per_client
    allowed = _allowed_classes(settings, data.classes)
    if settings.partition == "drives":
        owners = partition.drive_owners(_minutes(train), settings.clients, seed)
    elif settings.partition == "folders":
        owners = vehicle_numbers(train.files(), settings.client_names())
    else:
        looks = _looks(settings, data) if settings.partition == "regions" else None
        return partition.dirichlet_partition(
            train.labels, settings.clients, settings.alpha, seed, size, allowed, looks
        )
    return partition.owner_partition(owners, train.labels, seed, size, allowed)


def _allowed_classes(settings: FleetSettings, classes: tuple[str, ...]) -> np.ndarray:
    allowed = np.ones((settings.clients, len(classes)), bool)
    if settings.rare_class:
        order = np.random.default_rng([settings.seed, 6]).permutation(settings.clients)
        seeing = max(1, int(settings.rare_share * settings.clients + 0.5))
        allowed[order[seeing:], class_number(settings.rare_class, classes)] = False
    return allowed


def _minutes(train: Samples) -> np.ndarray:
    minutes = np.array([rscd.minute_of(name) for name in train.files()])
    if not minutes.all():
        raise TaskError(
            "--partition drives needs RSCD's file names, which begin with the time of recording, "
            f"and {train.files()[minutes.argmin()]} has none. Try --partition regions."
        )
    return minutes


def _looks(settings: FleetSettings, data: DataSet) -> np.ndarray:
    frozen = make_learner(settings.model_copy(update={"train": "head"}), len(data.classes))
    return partition.find_looks(frozen.prepare(data.train).read(), data.train.labels, settings.seed)
