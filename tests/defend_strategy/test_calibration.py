import numpy as np
import pytest
from scipy.special import softmax

from defend_strategy.calibration import Calibration, fit, leaning
from defend_strategy.interface import SetupError
from defend_strategy.validation import confusion


@pytest.fixture
def trained(world):
    world = world()
    labels = np.repeat(np.arange(4), 500)
    model = world.train(world.model, world.draw(labels), labels)
    inputs = world.draw(labels)
    return world, model, lambda each: confusion(labels, world.logits(each, inputs)) / 500


@pytest.mark.parametrize("shift", [-3, -300])
def test_a_moved_threshold_is_put_back(trained, shift):
    world, model, rates = trained
    moved = model | {"fc.bias": model["fc.bias"] + np.float32([0, shift, 0, 0])}
    assert rates(moved)[1, 1] < 0.3
    assert rates(Calibration(world.setup()).finish(moved))[1, 1] > rates(model)[1, 1] - 0.05


@pytest.mark.parametrize("push", [0.05, 0.3, 2])
def test_not_even_a_small_push_on_a_threshold_is_left_in(push):
    labels = np.repeat(np.arange(6), 40)
    logits = 3 * np.eye(6)[labels] + np.random.default_rng(0).normal(size=(240, 6))

    def calibrated(logits):
        scale, biases, _ = fit(labels, logits)
        return softmax(scale * logits + biases, axis=1)

    assert calibrated(logits + push * np.eye(6)[0]) == pytest.approx(calibrated(logits), abs=1e-3)


def test_a_dear_error_becomes_rarer_and_its_reverse_more_common(trained):
    world, model, rates = trained
    plain = rates(Calibration(world.setup()).finish(model))
    wary = rates(Calibration(world.setup(), {(1, 0): 20}).finish(model))
    assert wary[1, 0] < plain[1, 0] / 2
    assert wary[0, 1] > plain[0, 1]
    assert leaning({(1, 0): 4}, 3) == pytest.approx([-np.log(2), np.log(2), 0])


@pytest.mark.parametrize("costs", [{(0, 0): 2}, {(0, 9): 2}, {(0, 1): 0}, {(0, 1): np.nan}])
def test_a_cost_without_meaning_is_refused(world, costs):
    with pytest.raises(SetupError, match="cost"):
        Calibration(world().setup(), costs)


def test_noise_between_rounds_is_averaged_away_also_across_a_restart(trained):
    world, model, rates = trained
    calibration = Calibration(world.setup())
    for _ in range(40):
        noise = world.rng.normal(0, 0.2, (4, 24)).astype("f")
        last = model | {"fc.weight": model["fc.weight"] + noise}
        state, calibration = calibration.state(), Calibration(world.setup())
        calibration.restore(state)
        calibration.observe(last)
    alone = Calibration(world.setup()).finish(last)
    assert rates(calibration.finish(last)).trace() > rates(alone).trace() + 0.4
