"""Models and labels as users have them."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from defend_strategy import Defend
from defend_strategy.interface import SetupError
from defend_strategy.loop.layout import find_layout

NAMES = np.array(["dry", "wet", "ice"])


def statuses(strategy):
    return [v.status for decision in strategy.history.values() for v in decision.verdicts.values()]


@pytest.mark.parametrize(
    "form", [lambda y: y, lambda y: NAMES[y], lambda y: y[:, None].astype("f"), list]
)
def test_labels_in_any_form(app, form):
    setup = Defend(form(app.labels), app.logits, classes=NAMES).defence.setup
    assert setup.labels.tolist() == app.labels.tolist()
    assert setup.classes == ("dry", "wet", "ice")


def test_labels_follow_the_order_of_numeric_classes(app):
    setup = Defend(app.labels + 1, app.logits, classes=np.array([1, 2, 3])).defence.setup
    assert setup.labels.tolist() == app.labels.tolist()


@pytest.mark.parametrize("labels", [[0.5, 1], [-1, 1], ["a", "b"], np.eye(2), [0, 0], []])
def test_labels_that_are_no_classes_are_refused(app, labels):
    with pytest.raises(SetupError, match="labels must"):
        Defend(labels, app.logits)


@pytest.mark.parametrize("shape", [(1, 8), (8, 1), (8,)])
def test_one_logit_trains_and_is_calibrated(app, shape):
    labels = app.labels == 0

    def logit(model, inputs=app.inputs):
        return inputs @ model["0"].reshape(8, *shape[1:] and [1]) + model["1"]

    def train(node, model, config):
        errors = expit(logit(model, inputs := app.samples(node))).ravel() - labels
        return {"0": model["0"] - (errors @ inputs / 60).reshape(shape), "1": np.full(1, -9.0)}

    strategy = Defend(labels, logit)
    model = app.run(strategy, app.nodes(6, train), 3, {"0": np.zeros(shape), "1": np.zeros(1)})
    assert not strategy.blacklist
    assert ((logit(model).ravel() > 0) == labels).mean() > 0.8


@pytest.mark.parametrize(
    ("classes", "squash"), [(3, lambda z: softmax(z, axis=1)), (2, lambda z: expit(z[:, 0]))]
)
def test_probabilities_are_refused(app, classes, squash):
    strategy = Defend(app.labels % classes, lambda model: squash(app.logits(model)))
    with pytest.raises(SetupError, match="probabilities"):
        app.run(strategy, app.nodes())


def test_a_logit_that_starts_between_0_and_1_is_no_probability(app):
    strategy = Defend(app.labels % 2, lambda m: app.logits(m)[:, 0] + 0.1, defence="fedavg")
    assert app.run(strategy, app.nodes())["w"].any()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("defence", ["defend", "flame", "krum"])
@pytest.mark.parametrize("fill", [-np.inf, np.nan, np.finfo("f").min])
def test_a_constant_mask_stays_as_it_is(app, defence, fill):
    mask = np.triu(np.full((4, 4), fill, "f"), 1)

    def logits(model):
        assert list(model) == ["w", "mask", "b"]
        return app.logits(model)

    def train(node, model, config):
        return app.train(node, model) | ({} if node else {"mask": np.zeros_like(mask)})

    strategy = Defend(app.labels, logits, defence=defence)
    model = app.run(strategy, app.nodes(6, train), 2, {"w": 0, "mask": mask} | app.model)
    np.testing.assert_array_equal(model["mask"], mask)
    assert model["w"].any()
    assert statuses(strategy).count("invalid") == 2
    assert "constant" in strategy.history[1].verdicts["100"].reason


def test_replies_in_another_precision_are_used(app):
    model = app.run(
        app.defend(), app.nodes(), 1, {n: a.astype(float) for n, a in app.model.items()}
    )
    assert model["w"].dtype == float
    assert model["w"].any()


def normalised(model, inputs):
    gamma, beta, mean, variance = (model[name] for name in "0123")
    return np.maximum((inputs - mean) / np.sqrt(variance + 1e-3) * gamma + beta, 0)


BATCHNORM = {"0": np.ones(8), "1": np.zeros(8), "2": np.zeros(8), "3": np.ones(8)}


def test_unnamed_statistics_are_found_by_their_effect(app):
    model = BATCHNORM | {"4": np.ones(8), "5": np.ones(8)} | app.model  # then a LayerNorm
    layout = find_layout(model, lambda m: (normalised(m, app.inputs) * m["4"] + m["5"]) @ m["w"].T)
    assert (layout.statistics, layout.variances) == ({"2", "3"}, {"3"})


def test_unnamed_statistics_are_found_by_pytorchs_counter(app):
    layout = find_layout(BATCHNORM | {"4": np.array(0)} | app.model, app.logits)
    assert (layout.statistics, layout.variances) == ({"2", "3"}, {"3"})


def test_brighter_nodes_keep_their_turns_and_a_negative_variance_costs_only_its_sender(app):
    def train(node, model, config):
        inputs = app.samples(node) + (3 if node > 9 else 0)
        measured = {"2": inputs.mean(axis=0), "3": inputs.var(axis=0) * (1 if node else -99)}
        return app.train(node, model) | {n: 0.8 * model[n] + 0.2 * a for n, a in measured.items()}

    strategy = Defend(app.labels, lambda m: normalised(m, app.inputs) @ m["w"].T + m["b"])
    app.run(strategy, app.nodes(12, train), 4, BATCHNORM | app.model)
    assert strategy.defence.setup.statistics == {"2", "3"}
    for decision in strategy.history.values():
        assert "negative variance" in decision.verdicts["100"].reason
        assert {decision.verdicts[node].status for node in ("110", "111")} == {"accepted"}
