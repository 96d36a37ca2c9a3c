"""What works with FedAvg works with Defend."""

from dataclasses import replace

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg, Strategy

from defend_strategy import Defend
from defend_strategy.channel import to_record, to_weights
from defend_strategy.defences.fedavg import FedAvg as Averaging
from defend_strategy.interface import SetupError
from defend_strategy.loop.rounds import TooFewClients


class Decaying(Defend):
    def configure_train(self, server_round, arrays, config, grid):
        config["lr"] /= 2
        return super().configure_train(server_round, arrays, config, grid)


def failing(app, when):
    def train(node, model, config):
        if when(config):
            raise RuntimeError("out of memory")
        return app.train(node, model)

    return train


def test_without_a_defence_it_trains_what_fedavg_trains(app):
    ours, theirs = (app.run(each, app.nodes()) for each in (app.defend(), FedAvg()))
    np.testing.assert_allclose(ours["w"], theirs["w"], atol=1e-6)


def test_a_subclass_decays_its_rate_once_a_round_though_a_round_is_tried_again(app):
    nodes = app.nodes(2, failing(app, lambda config: len(nodes.sent) in (3, 4)))
    app.run(app.defend(Decaying), nodes, train_config=ConfigRecord({"lr": 8.0}))
    assert [config["lr"] for node, config in nodes.sent if node == 0] == [4, 2, 2, 1]


def test_training_goes_on_from_what_a_subclass_aggregates(app):
    class Resetting(Defend):
        def aggregate_train(self, server_round, replies):
            return to_record(app.model), super().aggregate_train(server_round, replies)[1]

    assert not app.run(app.defend(Resetting), app.nodes())["w"].any()


def test_a_subclass_may_write_all_messages_but_reaches_no_excluded_node(app):
    class Choosy(Defend):
        def configure_train(self, server_round, arrays, config, grid):
            content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
            return (Message(content, node, "train") for node in (101, 102, 103))

    strategy, nodes = app.defend(Choosy), app.nodes(5)
    strategy.defence.ratings.blacklist.add("103")
    app.run(strategy, nodes, 1)
    assert [node for node, _ in nodes.sent] == [1, 2]
    assert list(strategy.history[1].verdicts) == ["101", "102"]


@pytest.mark.parametrize("calibrate", [False, True])
def test_one_start_for_each_round_trains_what_one_start_trains(app, calibrate):
    whole, stepwise = (app.defend(fraction_train=0.2, calibrate=calibrate) for _ in "ab")
    expected, model, nodes = app.run(whole, app.nodes(20), 6), app.model, app.nodes(20)
    for _ in range(6):
        model = app.run(stepwise, nodes, 1, model)
    assert len({node for node, _ in nodes.sent}) > 10
    assert list(stepwise.history) == [1, 2, 3, 4, 5, 6]
    np.testing.assert_array_equal(model["w"], expected["w"])


def test_fedavgs_keywords_take_effect(app):
    def train(node, model, config):
        return app.train(node, model), {"images": [0, 1, 3][node], "loss": float(node)}

    strategy = app.defend(
        arrayrecord_key="model",
        configrecord_key="settings",
        weighted_by_key="images",
        evaluate_metrics_aggr_fn=lambda contents, key: MetricRecord({key: len(contents)}),
    )
    result = strategy.start(app.nodes(3, train, keys=("model", "settings")), to_record(app.model))
    assert result.train_metrics_clientapp[1]["loss"] == (1 * 1 + 3 * 2) / 4
    assert result.evaluate_metrics_clientapp[1]["images"] == 3
    assert strategy.history[1].verdicts["100"].status == "empty"


def test_odd_metrics_do_not_end_a_run_with_a_metrics_function(app, logged):
    strategy = app.defend(train_metrics_aggr_fn=lambda contents, key: contents[0]["absent"])
    assert strategy.start(app.nodes(), to_record(app.model)).train_metrics_clientapp[3]["loss"] == 1
    assert "absent" in logged()


def test_a_fraction_of_zero_skips_training(app):
    nodes = app.nodes()
    result = app.defend(fraction_train=0).start(nodes, to_record(app.model), 1)
    assert not nodes.sent
    assert result.evaluate_metrics_clientapp[1]["loss"] == 1


def test_flowers_own_loop_skips_a_failed_round(app, logged):
    strategy = app.defend()
    nodes = app.nodes(4, failing(app, lambda config: config["server-round"] == 2))
    result = Strategy.start(strategy, nodes, to_record(app.model), 3)
    assert list(strategy.history) == [1, 3]
    assert "out of memory" in logged()
    expected = app.run(app.defend(), app.nodes(), 2)
    np.testing.assert_array_equal(to_weights(result.arrays)["w"], expected["w"])


def test_the_log_shows_metrics_and_rollbacks(app, logged):
    class Undoing(Averaging):
        def decide(self, round_):
            return replace(super().decide(round_), model=round_.model, rolled_back=True)

    score = MetricRecord({"accuracy": 0.75})
    app.run(app.defend(defence=Undoing), app.nodes(), 1, evaluate_fn=lambda *_: score)
    for text in "training: {'loss'", "on the nodes: {'loss'", "'accuracy': 0.75", "rolled back":
        assert text in logged()


def test_min_replies_is_not_lowered(app):
    def train(node, model, config):
        return failing(app, lambda config: node < 2)(node, model, config)

    with pytest.raises(TooFewClients, match="got 4 usable replies and needs 5"):
        app.run(app.defend(min_replies=5), app.nodes(6, train))
    with pytest.raises(SetupError, match="per_round is below min_replies"):
        app.defend(min_replies=5, per_round=4)


def test_a_silent_node_is_soon_skipped(app):
    nodes = app.nodes(5, lambda node, model, config: app.train(node, model) if node else None)
    app.run(app.defend(), nodes, 6, timeout=0.5)
    assert [config["server-round"] for node, config in nodes.sent if node == 0] == [1, 2]


def test_the_returned_model_is_calibrated_by_default_and_is_the_one_evaluated(app):
    def leaning(node, model, config):
        model = app.train(node, model)
        return model | {"b": np.float32([9, 0, 0])}

    def evaluate(number, arrays):
        hits = app.logits(to_weights(arrays)).argmax(axis=1) == app.labels
        return MetricRecord({"accuracy": float(hits.mean())})

    assert app.defend(defence="defend").calibrate
    for calibrate, low, high in (None, 0, 0.6), (True, 0.75, 1):
        result = app.defend(calibrate=calibrate).start(
            app.nodes(4, leaning), to_record(app.model), evaluate_fn=evaluate
        )
        assert result.evaluate_metrics_serverapp[3] == evaluate(3, result.arrays)
        assert low < result.evaluate_metrics_serverapp[3]["accuracy"] < high


def test_a_dearer_error_is_made_less_often(app):
    errors = []
    for costs in {}, {("ice", "dry"): 1000}:
        strategy = app.defend(calibrate=True, classes=["dry", "wet", "ice"], costs=costs)
        predicted = app.logits(app.run(strategy, app.nodes())).argmax(axis=1)
        errors.append((predicted == 2).sum())
    assert errors[1] > errors[0]
    with pytest.raises(SetupError, match="did you mean 'ice'"):
        app.defend(calibrate=True, classes=["dry", "wet", "ice"], costs={("ise", "dry"): 2})
