"""Saving and loading a strategy."""

import pickle

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAdam, FedAvgM

from defend_strategy import Defend
from defend_strategy.channel import to_weights
from defend_strategy.interface import SetupError


@pytest.mark.parametrize("momentum", [None, 0.9])
def test_a_run_that_is_saved_in_a_hook_continues_exactly(app, tmp_path, momentum):
    class Saving(Defend):
        def aggregate_train(self, server_round, replies):
            outcome = super().aggregate_train(server_round, replies)
            self.save(tmp_path / f"{len(self.history)}.npz")
            return outcome

    def make(kind):
        own = momentum and FedAvgM(server_momentum=momentum)
        return app.defend(kind, defence="defend", strategy=own, fraction_train=0.7)

    original, resumed = make(Saving), make(Defend)
    original.defence.ratings.blacklist.add("103")
    expected = app.run(original, app.nodes(10), 6)
    found = app.run(resumed, app.nodes(10), 3, to_weights(resumed.load(tmp_path / "3.npz")))
    np.testing.assert_array_equal(found["w"], expected["w"])
    assert resumed.history[6].verdicts == original.history[6].verdicts
    assert resumed.blacklist == {"103"}


def test_fedadams_moments_are_saved(app, tmp_path):
    first, second = FedAdam(), FedAdam()
    app.run(strategy := app.defend(strategy=first), app.nodes())
    strategy.save(tmp_path / "state")
    app.defend(strategy=second).load(tmp_path / "state")
    np.testing.assert_equal((second.m_t, second.v_t), (first.m_t, first.v_t))


def test_a_state_of_another_set_up_is_refused(app, tmp_path):
    app.defend().save(tmp_path / "state")
    with pytest.raises(SetupError, match="saved with defence FedAvg, not Krum"):
        app.defend(defence="krum").load(tmp_path / "state")


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-30], lambda data: pickle.dumps({})]
)
def test_a_damaged_file_is_refused(app, tmp_path, damage):
    app.defend().save(path := tmp_path / "state")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SetupError, match="no state that Defend can load"):
        app.defend().load(path)
