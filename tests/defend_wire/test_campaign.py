"""Whole runs under the compact codec."""

import numpy as np
import pytest

from benchmarks.upload import campaign
from defend_wire import codec, records
from road_task.learner import make_learner
from server.channel import VehicleChannel
from testbed.settings import SimulationSettings
from testbed.simulation import simulate

RUN = {
    "model": "tiny_cnn",
    "codec": "compact",
    "classes": "dry,water,ice",
    "train_size": 150,
    "test_size": 60,
    "validation_per_class": 10,
    "clients": 10,
    "per_round": 2,
    "rounds": 30,
    "epochs": 1,
}


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    return campaign(SimulationSettings(**RUN), tmp_path_factory.mktemp("coded"))


def test_a_resumed_simulation_ends_on_the_model_of_a_run_with_coded_messages(coded, tmp_path):
    simulate(SimulationSettings(**RUN | {"rounds": 7}), tmp_path)
    summary = simulate(SimulationSettings(**RUN), tmp_path, resume=True)
    assert coded["bytes"]["changes"] > 0
    assert summary["model_sha256"] == coded["model_sha256"]


def test_a_campaign_takes_a_tenth_of_the_bytes(coded):
    model = make_learner(SimulationSettings(**RUN), 3).initial(0)
    transfers = 2 * RUN["per_round"] * RUN["rounds"] + RUN["clients"]
    assert transfers * sum(array.nbytes for array in model.values()) > 10 * sum(
        coded["bytes"].values()
    )


def test_a_vehicle_cannot_change_what_fine_tuning_leaves_alone():
    settings = SimulationSettings(**RUN)
    model = {"bn.running_var": np.ones(3, "f"), "head.bias": np.ones(3, "f")}
    data = codec.encode({name: 2 * array for name, array in model.items()}, model, "compact")
    update = VehicleChannel(settings, "abc").unpack("car", records.write_update(data), model)
    assert (update["bn.running_var"][0], update["head.bias"][0]) == (1, 2)
