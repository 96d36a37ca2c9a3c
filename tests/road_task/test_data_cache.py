"""Damage to the cache, and images that leave it."""

import resource
import signal

import numpy as np
import pytest

from road_task.data.cache import cached_rows
from road_task.data.forget import forget_deleted
from road_task.data.load import load_labelled, load_own
from road_task.learner import make_learner
from road_task.settings import TrainingSettings

NAMES = [f"{name}/{number}.png" for name in ("dry", "wet") for number in range(3)]
DAMAGE = {
    "one byte": lambda data: data[:9] + bytes([data[9] ^ 1]) + data[10:],
    "zeros": lambda data: bytes(len(data)),
    "cut short": lambda data: data[: len(data) // 2 + 1],
    "shifted": lambda data: data[16:] + data[:16],
}


@pytest.mark.parametrize("file", ["rows", "keys", "sums"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt_once(own_cache, file, damage):
    asked = []

    def squares():
        def produce(positions):
            asked.extend(positions)
            return [np.int64((at + 1) ** 2) for at in positions]

        keys = [number.to_bytes(16) for number in range(1, 6)]
        table, rows = cached_rows("squares", np.dtype(np.int64), keys, produce)
        return table[rows].tolist()

    squares()
    path = own_cache / "squares" / file
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    asked.clear()
    assert squares() == squares() == [1, 4, 9, 16, 25]
    assert len(asked) == len(set(asked))
    assert len(asked) == 1 or damage != "one byte"


def test_a_failed_write_names_the_cache(own_cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=str(own_cache)):
            cached_rows("big", np.dtype((np.uint8, 2000)), [bytes(16)], lambda _: [np.zeros(250)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_pixels_and_features_of_a_deleted_image_leave_the_disk(write_images, own_cache):
    def on_disk(rows):
        content = b"".join(path.read_bytes() for path in own_cache.glob("*/*"))
        return [row.tobytes() in content for row in rows]

    folder = write_images(NAMES)
    small, large = (load_labelled(folder, side, None).samples for side in (16, 32))
    features = make_learner(TrainingSettings(model="tiny_cnn", train="head"), 2).prepare(large)
    stored = [samples.read() for samples in (small, large, features)]
    (folder / "wet/1.png").unlink()
    forget_deleted(folder)
    for rows in stored:
        assert on_disk(rows) == [name != "wet/1.png" for name in small.files()]
    assert np.array_equal(small.read(), stored[0])  # a reader keeps the table that it had

    inodes = [path.stat().st_ino for path in own_cache.glob("*/rows")]
    forget_deleted(folder)
    assert [path.stat().st_ino for path in own_cache.glob("*/rows")] == inodes
    assert len(load_labelled(folder, 16, None).samples) == 5
    forget_deleted(folder / "gone")
    assert not any(any(on_disk(rows)) for rows in stored)


def test_a_vehicle_sets_aside_what_it_cannot_use(write_images):
    folder = write_images([*NAMES, "slush/1.png", "slush/2.png"])
    own = load_own(folder, 16, ["ice", "wet", "dry"])
    assert (sorted(own.samples.labels), own.unknown) == ([1, 1, 1, 2, 2, 2], {"slush": 2})
    own = load_own(folder, 16, ["a", "b"])
    assert (len(own.samples), own.unknown) == (0, {"dry": 3, "wet": 3, "slush": 2})
    loose = write_images(["1.png"], "loose")
    assert load_own(loose, 16, ["a", "b"]).samples.read().shape == (0, 16, 16, 3)
    (loose / "a").mkdir()
    (loose / "a/cut.png").touch()
    assert len(load_own(loose, 16, ["a", "b"]).skipped) == 2
