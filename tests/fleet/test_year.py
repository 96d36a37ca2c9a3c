"""A year in small: three campaigns and an operator's decisions, on vehicles that stay."""

import shutil
import signal

import numpy as np
from PIL import Image

from defend_cli.main import main
from road_task.data.load import load_labelled
from road_task.learner import make_learner
from road_task.model_file import read_weights
from road_task.settings import TrainingSettings
from server.store import RunFolder

COLOURS = {"dry": (160, 0, 0), "wet": (0, 160, 0), "water": (0, 0, 160)}
TRAINING = {"rounds": 2, "per_round": 2, "learning_rate": 1.0, "epochs": 20}


def add_images(folder, name, seed, count=12):
    (folder / name).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng([seed, *COLOURS[name]])
    for number in range(count):
        pixels = rng.integers(0, 96, (32, 32, 3)) + COLOURS[name]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{name}-{seed}-{number}.png")
    # The cache is shared, so the vehicles' workers need not each load torch for these features.
    settings = TrainingSettings(model="tiny_cnn", train="head")
    make_learner(settings, 2).prepare(load_labelled(folder, settings.side, list(COLOURS)).samples)


def test_a_year(new_fleet, until, capsys):
    with new_fleet() as fleet:
        home = fleet.folder
        folders = [home / name for name in ("images-0", "images-1", "validation", "test")]
        for seed, folder in enumerate(folders):
            add_images(folder, "dry", seed)
            add_images(folder, "wet", seed)
        fleet.start_pki()
        holders = [fleet.holder() for _ in range(3)]
        cars = [
            fleet.defend(
                *("vehicle", "--stay", "--credentials", holder.folder, "--server", fleet.gateway),
                *data,
            )
            for holder, data in zip(
                holders, [("--data", folders[0]), ("--data", folders[1]), ()], strict=True
            )
        ]

        def campaign(name, **settings):
            fleet.out = home / name
            fleet.start_server(validation="validation", test="test", **TRAINING | settings)
            until(lambda: fleet.metric("defend_finished"))
            return RunFolder(fleet.out)

        def stop():
            fleet.server.process.send_signal(signal.SIGTERM)
            assert fleet.server.status() == 0

        def all_have(run, file="model.safetensors"):
            wanted = (run.path / "release.safetensors").read_bytes()
            return all((holder.folder / file).read_bytes() == wanted for holder in holders)

        spring = campaign("spring", defense="defend")
        until(lambda: all_have(spring))
        stop()

        for seed, folder in enumerate(folders, 10):
            add_images(folder, "water", seed)
            add_images(folder, "dry", seed, count=4)
        summer = campaign("summer", defense="defend", **{"from": "spring"})
        assert (summer.gate().ship, summer.gate().images) == (True, "test")
        assert summer.gate().classes["water"].new > 0.9
        until(lambda: all_have(summer))
        assert all_have(spring, "previous.safetensors")
        assert set(read_weights(holders[2].folder / "model.safetensors")[0].classes) == set(COLOURS)
        stop()

        for folder in folders[:2]:
            shutil.copytree(folder / "water", folder / "dry", dirs_exist_ok=True)
            shutil.rmtree(folder / "water")
        autumn = campaign("autumn", defense="fedavg")
        assert not autumn.gate().ship
        assert "recall of water fell" in autumn.gate().reason
        assert "HELD" in fleet.server.output
        assert not (autumn.path / "release.safetensors").exists()
        for car in cars:
            car.says("recall of water fell")
        assert all_have(summer)

        assert main(["release", str(autumn.path), "--reason", "for a test drive"]) == 0
        until(lambda: all_have(autumn))
        assert main(["release", str(summer.path), "--rollback"]) == 2
        assert "vehicles get the model of autumn" in capsys.readouterr().err
        assert main(["release", str(autumn.path), "--rollback"]) == 0
        until(lambda: all_have(summer))

        assert main(["pki", "revoke", str(home / "pki"), holders[0].folder.name]) == 0
        until(lambda: autumn.events()[-1].kind == "revocation")
        stop()

        assert [car.process.poll() for car in cars] == [None] * 3
        assert [(event.kind, event.how) for event in autumn.events()[:3]] == [
            ("hold", None),
            ("release", "hand"),
            ("release", "rollback"),
        ]
        for run in spring, summer, autumn:
            assert main(["audit", str(run.path), "--pki", str(home / "pki")]) == 0
