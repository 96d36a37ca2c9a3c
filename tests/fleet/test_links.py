"""A real vehicle whose link stalls and breaks in the middle of a model."""

import math

import pytest

# Whole models cross in both directions, and each takes several pieces.
TRAINING = {
    "lifetime": 86_400,
    "vehicles": 1,
    "train": "full",
    "image_size": 32,
    "epochs": 1,
    "codec": "float32",
}


def model_bytes(training):
    return sum(array.nbytes for array in training.fleet.run.checkpoint().model.values())


def stall_next_round(training, until, direction):
    """Begin a round in which the link stalls when half the model has crossed in `direction`."""
    training.play()
    training.await_real_replies()
    way = getattr(training.links[0], direction)
    way.stall_at = way.bytes + model_bytes(training) // 2
    training.play()
    until(lambda: way.is_stalled)
    return way


@pytest.mark.parametrize("direction", ["down", "up"])
def test_a_transfer_that_is_cut_goes_on_in_its_round(training, until, direction):
    stall_next_round(training, until, direction)
    number = training.fleet.run.finished_rounds() + 1
    training.links[0].reset()
    assert training.play()["round"] == number
    assert training.vehicles[0].output.count(f"Round {number}: trained") == 1


@pytest.mark.parametrize("direction", ["down", "up"])
def test_a_transfer_that_outlives_its_round_costs_no_later_one(training, until, direction):
    fleet, vehicle = training.fleet, training.vehicles[0]
    way = stall_next_round(training, until, direction)
    drops, starts = vehicle.output.count("Dropped"), fleet.server.output.count("rounds done")
    fleet.server.child("server.runtime").kill()
    until(lambda: fleet.server.output.count("rounds done") > starts)
    training.open_round()
    way.stall_at = math.inf
    training.play()
    assert vehicle.output.count("Dropped") == drops + 1
    assert "Restarting" not in vehicle.output
