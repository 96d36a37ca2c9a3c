"""Which releases a vehicle takes, and what it keeps."""

import asyncio
import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pydantic import create_model

from client.installed import Installed
from client.model_check import judge, objection
from client.signature import check_signature, signature_path
from defend_common.errors import InputError
from defend_wire.statements import File, Offer, Plan, Release
from pki.certificates import Role
from pki.folder import Pki, PkiSettings
from pki.holder import Holder
from pki.trust import sign
from road_task.data.load import load_own
from road_task.export import export
from road_task.learner import make_learner
from road_task.settings import TrainingSettings

CLASSES = ("dry", "wet")
PLAN = {"campaign": "c" * 32, "classes": CLASSES, "task": None, "training": {}}
SOME_BASELINE = "0" * 64


def new_server(folder):
    with Pki.create(folder / "pki", PkiSettings()) as pki:
        pki.certify_server("server", ["localhost"], folder / "server", days=1)
    return Holder.open(folder / "server", Role.SERVER)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A server, images, and the files of two good models and of one that swaps the classes."""
    folder, rng = tmp_path_factory.mktemp("world"), np.random.default_rng(0)
    for name, low in zip(CLASSES, (128, 0), strict=True):
        (folder / "images" / name).mkdir(parents=True)
        for number in range(16):
            pixels = rng.integers(low, low + 128, (32, 32, 3), np.uint8)
            Image.fromarray(pixels).save(folder / "images" / name / f"{number}.png")
    settings = TrainingSettings(model="tiny_cnn", epochs=30, learning_rate=0.03)
    learner = make_learner(settings, 2)
    samples = learner.prepare(load_own(folder / "images", 32, CLASSES).samples)
    good = learner.train(learner.initial(0), samples, 0)
    turned = good | {name: good[name][::-1].copy() for name in ("head.weight", "head.bias")}
    models = {"good": (CLASSES, good), "bad": (CLASSES, turned), "also": (CLASSES[::-1], turned)}
    for name, (classes, weights) in models.items():
        export(settings, classes, weights, {}, folder / f"{name}.safetensors")
    files = {name: (folder / f"{name}.safetensors").read_bytes() for name in models}
    files["broken"] = files["good"][:-9]
    return SimpleNamespace(server=new_server(folder), images=folder / "images", files=files)


class Car:
    def __init__(self, world, folder):
        self.world, self.data = world, world.images
        self.installed = Installed(folder, world.server.trust)

    def offer(self, name, time, how="gate", baseline=SOME_BASELINE):
        """Returns the objection, or None if the release is not even looked at."""
        content = self.world.files[name]
        release = Release(model=File.of_content(content), time=time, how=how, baseline=baseline)
        signed = sign(self.world.server.credential(), Plan(**PLAN, offer=Offer(release=release)))

        async def fetch(path):
            path.write_bytes(content)

        async def check(check):
            return objection(check.model_copy(update={"data": self.data}))

        self.installed.repair()
        if not self.installed.wants(release):
            return None
        signature = signed.model_dump_json().encode()
        return asyncio.run(self.installed.take(release, signature, fetch, check))

    @property
    def models(self):
        """The names of the current and the previous model, whose signatures must hold."""
        names = {content: name for name, content in self.world.files.items()}
        paths = [path for path in (self.installed.model, self.installed.previous) if path.exists()]
        assert all(check_signature(path) == PLAN["campaign"] for path in paths)
        return [names[path.read_bytes()] for path in paths]


@pytest.fixture
def car(world, tmp_path):
    car = Car(world, tmp_path / "models")
    assert car.offer("good", 10, baseline=None) == ""
    return car


def test_a_release_by_hand_and_its_rollback(car):
    assert (car.offer("bad", 11, "hand"), car.models) == ("", ["bad", "good"])
    assert (car.offer("good", 12, "rollback"), car.models) == ("", ["good", "bad"])


def test_other_users_can_read_the_model_as_the_umask_says(car, tmp_path):
    (usual := tmp_path / "usual").touch()
    assert {path.stat().st_mode for path in car.installed.model.parent.iterdir()} == {
        usual.stat().st_mode
    }


def test_an_old_campaigns_server_does_not_take_the_model_back(car):
    assert (car.offer("also", 11), car.models) == ("", ["also", "good"])
    assert (car.offer("good", 10, baseline=None), car.models) == (None, ["also", "good"])


def test_the_same_model_again_leaves_the_previous_one_alone(car):
    car.offer("also", 11)
    assert (car.offer("also", 12, "hand"), car.models) == ("", ["also", "good"])


@pytest.mark.parametrize("baseline", [SOME_BASELINE, None])
def test_a_model_that_is_worse_on_the_cars_images_is_declined(car, baseline):
    assert "100 points worse" in car.offer("bad", 11, baseline=baseline)
    assert (car.offer("bad", 11, baseline=baseline), car.models) == (None, ["good"])


@pytest.mark.parametrize("how", ["gate", "hand", "rollback"])
def test_a_model_that_does_not_run_is_declined(car, how):
    assert "does not run" in car.offer("broken", 11, how)
    assert car.models == ["good"]


def test_a_car_without_images_takes_no_model_that_nobody_compared(car):
    car.data = None
    assert "no earlier release" in car.offer("also", 11, baseline=None)
    assert (car.offer("also", 12), car.models) == ("", ["also", "good"])


def test_a_model_that_the_owner_put_there_is_compared_and_kept(car):
    signature_path(car.installed.model).unlink()
    assert "worse" in car.offer("bad", 11)
    assert car.offer("also", 12) == ""
    assert car.installed.previous.read_bytes() == car.world.files["good"]


def test_after_the_gate_a_slight_or_chance_loss_is_tolerated():
    def wrong_on(wrong, count):
        return {"dry": np.arange(count) >= wrong}

    assert not judge(wrong_on(0, 200), wrong_on(9, 200), gated=True)
    assert not judge(wrong_on(0, 10), wrong_on(3, 10), gated=True)
    assert judge(wrong_on(0, 200), wrong_on(11, 200), gated=True)
    assert judge(wrong_on(0, 200), wrong_on(9, 200), gated=False)


def test_a_changed_byte_is_noticed_and_mended(car):
    car.offer("also", 11)
    content = bytearray(car.installed.model.read_bytes())
    content[-1] ^= 1
    car.installed.model.write_bytes(content)
    with pytest.raises(InputError, match="not the file that the server signed"):
        check_signature(car.installed.model)
    car.installed.repair()
    assert car.models == ["good", "good"]
    assert (car.offer("also", 11), car.models) == ("", ["also", "good"])


@pytest.mark.parametrize("writes", range(4))
def test_a_power_cut_during_a_swap_leaves_a_signed_model(car, monkeypatch, writes):
    from client import installed

    write, left = installed.write_bytes, iter(range(writes + 1))  # the root comes first

    def failing(path, content):
        if next(left, None) is None:
            raise KeyError("no power")
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(installed, "write_bytes", failing)
        car.offer("also", 11)
    assert check_signature(car.installed.model)
    assert (car.offer("also", 11), car.models) == ("", ["also", "good"])


def test_another_pkis_signature_is_refused(car, tmp_path):
    path = signature_path(car.installed.model)
    plan = Plan.model_validate_json(json.loads(path.read_text())["body"])
    path.write_text(sign(new_server(tmp_path).credential(), plan).model_dump_json())
    with pytest.raises(InputError, match="no server of this PKI signed it"):
        check_signature(car.installed.model)


def test_a_model_from_before_releases_is_verified_also_without_the_root(world, tmp_path):
    (model := tmp_path / "model.safetensors").write_bytes(world.files["good"])
    assert check_signature(model) is None
    values = {"kind": "plan", **PLAN, "backbone": None, "model": File.of(model)}
    plan = create_model("Plan", **{name: (object, value) for name, value in values.items()})()
    signature_path(model).write_text(sign(world.server.credential(), plan).model_dump_json())
    assert check_signature(model) == PLAN["campaign"]
    model.write_bytes(world.files["bad"])
    with pytest.raises(InputError, match="not the file"):
        check_signature(model)
