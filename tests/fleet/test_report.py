"""The report of a real deployment: two attacked pairs, a reinstatement and a held model."""

import numpy as np
from PIL import Image

from defend_cli.main import main
from defend_wire import fleet_api
from pki import keys
from road_task.data.load import load_labelled
from road_task.learner import make_learner
from road_task.settings import TrainingSettings
from testbed.fleet.scripted import model_of
from tests.browser import texts

COLOURS = {
    "dry": (160, 0, 0),
    "ice": (0, 160, 160),
    "water": (0, 0, 160),
    "wet": (0, 160, 0),
    "snow": (160, 160, 160),
}
CLASSES = list(COLOURS)[:4]
FLIPS = [("water", "dry"), ("water", "dry"), ("ice", "wet")]
ROUNDS, VEHICLES = 8, 8
TRAINING = TrainingSettings(model="tiny_cnn", epochs=6)


def write_images(folder, names, seed):
    rng = np.random.default_rng(seed)
    for name in names:
        (folder / name).mkdir(parents=True)
        for number in range(20):
            pixels = rng.integers(0, 64, (32, 32, 3)) + rng.integers(0, 32, 3) + COLOURS[name]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


def test_the_page_tells_what_happened(new_fleet, until, show, tmp_path):
    validation, own = (write_images(tmp_path / str(seed), CLASSES, seed) for seed in (0, 1))
    # The model in use knows snow, which the new campaign has lost.
    earlier = ["--data", write_images(tmp_path / "all", COLOURS, 2), "--out", tmp_path / "earlier"]
    earlier += ["--model=tiny_cnn", "--defense=fedavg", "--malicious=0"]
    earlier += ["--clients=2", "--rounds=2", "--validation-per-class=5"]
    assert main(["simulate", *map(str, earlier)]) == 0
    learner = make_learner(TRAINING, len(CLASSES))
    samples = load_labelled(own, TRAINING.side, CLASSES).samples

    def answer(vehicle, message):
        labels = samples.labels.copy()
        if vehicle in flips:
            source, target = map(CLASSES.index, flips[vehicle])
            labels[labels == source] = target
        update = learner.train(model_of(message), samples.relabel(labels), seed=0)
        vehicle.answer(message, vehicle.signed(message, update))

    def reinstate(vehicle):
        name = vehicle.holder.folder.name
        until(lambda: fleet.pki.ltca.vehicles()[name] == "revoked")
        assert main(["pki", "reinstate", str(fleet.folder / "pki"), name]) == 0
        until(lambda: vehicle.send(fleet_api.PLAN, b""))
        vehicle.node_key = keys.new_key()
        vehicle.activate()

    with new_fleet() as fleet:
        fleet.start_pki()
        settings = {"from": str(tmp_path / "earlier"), "validation": str(validation)}
        settings |= {"rounds": ROUNDS, "min_vehicles": VEHICLES, "per_round": VEHICLES}
        fleet.start_server(defense="defend", train="full", codec="float32", **settings)
        active = [fleet.scripted() for _ in range(VEHICLES)]
        flips = dict(zip(active, FLIPS, strict=False))
        pardoned, *liars = flips
        for number in range(1, ROUNDS + 1):
            messages = {vehicle: vehicle.receive() for vehicle in active}
            if pardoned not in active:
                del flips[pardoned]
                reinstate(pardoned)
                active.append(pardoned)
            for vehicle, message in messages.items():
                answer(vehicle, message)
            verdicts = fleet.record(number)["verdicts"]
            active = [v for v in active if verdicts.get(v.tag, {}).get("status") != "excluded"]
        until(lambda: fleet.metric("defend_finished"))

    page = show(fleet.out)
    assert page.inner_text(".verdict.stop h1") == "Do not ship: the release gate held this model."
    assert "snow" in page.inner_text(".verdict")
    assert texts(page, ".gate tbody tr")[-1] == "snow lost"
    pairs = " ".join(texts(page, ".tiles .pair"))
    assert all(f"{source} is read as {target}" in pairs for source, target in FLIPS)
    assert set(texts(page, "[data-part=excluded] a")) == {liar.tag[:8] for liar in liars}
    assert texts(page, "[data-part=reinstated] a") == [pardoned.tag[:8]]

    page.click("[data-part=reinstated] a")
    page.wait_for_selector(".record:visible")
    turns = texts(page, ".record .turns tbody tr")
    assert any("excluded" in turn and "to call water dry" in turn for turn in turns)
    assert "accepted" in turns[-1]
