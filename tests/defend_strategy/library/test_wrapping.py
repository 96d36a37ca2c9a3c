"""A user's own strategy still applies, to the updates that pass."""

import numpy as np
import pytest
from flwr.app import ConfigRecord
from flwr.serverapp import strategy as flower

from defend_strategy.defences import aggregate_kept
from defend_strategy.interface import Decision, Defence, keep_or_drop

Fixed = flower.DifferentialPrivacyServerSideFixedClipping
STRATEGIES = {
    "FedAvgM": lambda: flower.FedAvgM(server_learning_rate=0.7, server_momentum=0.9),
    "FedAdam": flower.FedAdam,
    "FedYogi": flower.FedYogi,
    "FedProx": lambda: flower.FedProx(proximal_mu=0.3),
    "QFedAvg": lambda: flower.QFedAvg(0.5, train_loss_key="loss"),
    "fixed clipping": lambda: Fixed(flower.FedAvg(), 0, 0.1, 4),
    "adaptive clipping": lambda: flower.DifferentialPrivacyServerSideAdaptiveClipping(
        flower.FedAvgM(server_momentum=0.5), 0, 4
    ),
}


class FirstFour(Defence):
    def decide(self, round_):
        kept = [at < 4 for at in range(len(round_.clients))]
        verdicts = keep_or_drop(round_.clients, range(4), "", "")
        return Decision(aggregate_kept(round_, kept), verdicts)


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_wrapped_strategy_trains_what_it_trains_alone(app, name):
    alone, wrapped = app.nodes(), app.nodes()
    expected = app.run(STRATEGIES[name](), alone)
    found = app.run(app.defend(strategy=STRATEGIES[name]()), wrapped)
    np.testing.assert_allclose(found["w"], expected["w"], atol=1e-5)
    assert alone.sent[0][1].items() <= wrapped.sent[0][1].items()


def test_the_strategy_gets_only_updates_that_pass_and_no_claimed_weight(app):
    def train(node, model, config):
        metrics = {"num-examples": 10**9, "odd": 1} if node == 0 else {"num-examples": 1, "loss": 2}
        return (app.train(node, model) if node < 4 else model | {"w": model["w"] + 50}), metrics

    found = app.run(app.defend(strategy=flower.FedAdam(), defence=FirstFour), app.nodes(6, train))
    np.testing.assert_allclose(found["w"], app.run(flower.FedAdam(), app.nodes())["w"], atol=1e-5)


def test_a_users_own_strategy_decays_its_rate_and_sees_whole_models(app):
    seen = []

    class Own(flower.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            config["lr"] /= 2
            return super().configure_train(server_round, arrays, config, grid)

        def aggregate_train(self, server_round, replies):
            arrays, metrics = super().aggregate_train(server_round, replies)
            seen.append(list(arrays))
            return arrays, metrics

    model, nodes = {"bn.running_var": np.ones(2), "count": np.array(0)} | app.model, app.nodes()
    app.run(app.defend(strategy=Own()), nodes, 3, model, train_config=ConfigRecord({"lr": 8.0}))
    assert [config["lr"] for node, config in nodes.sent if node == 0] == [4, 2, 1]
    assert seen == 3 * [list(model)]


def test_a_strategy_that_wants_every_node_goes_on_without_the_excluded(app):
    strategy, nodes = app.defend(strategy=flower.FedAvg(min_train_nodes=4)), app.nodes()
    strategy.defence.ratings.blacklist.add("100")
    app.run(strategy, nodes, 1)
    assert [node for node, _ in nodes.sent] == [1, 2, 3]


def test_a_server_optimiser_leaves_statistics_counters_and_masks_alone(app):
    # The counter is no scalar, which FedAdam itself fails on in older Flower releases.
    rest = {"bn.running_var": np.float32([0.01]), "n": np.array([0]), "m": np.float32([-np.inf])}

    def train(node, model, config):
        halved = model["bn.running_var"] / 2
        return app.train(node, model) | {"bn.running_var": halved, "n": np.array([7])}

    model = app.run(app.defend(strategy=flower.FedAdam()), app.nodes(4, train), 2, rest | app.model)
    assert [model[name].item() for name in rest] == pytest.approx([0.0025, 7, -np.inf])
    assert [array.dtype for array in model.values()] == ["f", int, "f", "f", "f"]


def test_filtering_does_not_raise_a_nodes_weight_under_differential_privacy(app, logged):
    strategy = app.defend(strategy=Fixed(flower.FedAvg(), 0, 0.1, 8), defence=FirstFour)
    nodes = app.nodes(8, lambda node, model, config: model | {"b": np.float32([5, 0, 0])})
    assert app.run(strategy, nodes, 1)["b"] == pytest.approx([0.1 * 4 / 8, 0, 0], abs=1e-6)
    assert "privacy guarantee does not cover" in logged()


@pytest.mark.parametrize("defence", ["defend", "median", "flame"])
def test_no_defence_bypasses_the_noise(app, defence):
    strategy = app.defend(strategy=Fixed(flower.FedAvg(), 1, 1, 4), defence=defence)
    model = app.model | {"unused": np.zeros(4000, "f")}
    assert app.run(strategy, app.nodes(), 1, model)["unused"].std() > 0.2


def test_the_median_can_feed_a_server_optimiser(app):
    halved = app.defend(strategy=flower.FedAvgM(server_learning_rate=0.5), defence="median")
    plain = app.run(app.defend(defence="median"), app.nodes(), 1)
    np.testing.assert_allclose(app.run(halved, app.nodes(), 1)["w"], plain["w"] / 2, atol=1e-6)
