"""Equations 3 to 5 and the branches of Algorithm 1, on numbers that can be checked by hand."""

import numpy as np
import pytest

from defend_strategy import neurons, validation
from defend_strategy.clustering import denser_cluster, spread
from defend_strategy.defences.defend_paper import DefendPaper
from defend_strategy.interface import Round, Setup, SetupError, Status
from defend_strategy.ratings import Ratings

LABELS = np.repeat([0, 1, 2], 10)
# Neurons 0 and 2 change most. Clients 3 and 4 agree with each other, and the others do not.
LAYERS = [
    [[1, 0], [0.1, 0], [0, 1]],
    [[0, 1], [0.1, 0], [-1, 0]],
    [[-1, -1], [0.1, 0], [1, -1]],
    [[9, 9], [0.1, 0], [-9, -9]],
    [[9, 8], [0.1, 0], [-9, -8]],
]


def paper(*rows_of_class_2):
    """Algorithm 1, whose candidates in turn send class 2's ten samples to classes 0, 1 and 2."""
    rows = iter(rows_of_class_2)

    def logits(model):
        return np.eye(3)[[*LABELS[:20], *np.repeat([0, 1, 2], next(rows, (0, 0, 10)))]]

    known = {"hazard": (0, 1, 2), "output_layer": "fc"}
    return DefendPaper(Setup(LABELS, logits, ("dry", "wet", "water"), **known))


def test_equations_3_and_4_sum_each_neurons_length_over_clients():
    old = {"fc.weight": np.ones((3, 2)), "fc.bias": np.zeros(3)}
    first = {
        "fc.weight": 1 + np.array([[3.0, 4], [0, 0], [1, 2]]),
        "fc.bias": np.array([0.0, 1, 2]),
    }
    second = {
        "fc.weight": 1 + np.array([[0.0, 0], [0, 1], [2, 3]]),
        "fc.bias": np.array([2.0, 0, 6]),
    }
    layer = neurons.find_output_layer(old, paper().setup)
    sizes = neurons.magnitudes(layer.changes(Round(1, old, ["a", "b"], [first, second])))
    assert sizes.tolist() == [5 + 2, 1 + 1, 3 + 7]
    assert neurons.top_two(sizes) == (0, 2)


def test_equation_5_rewards_up_to_one_and_strikes_down_to_zero():
    ratings = Ratings()
    assert [ratings.update("a", False) for _ in range(5)] == [0.85, 0.9, 0.95, 1, 1]
    assert [ratings.update("b", True) for _ in range(3)] == [0.6, 0.4, 0.2]
    assert not ratings.blacklist
    assert ratings.update("b", True) == 0
    assert ratings.blacklist == {"b"}


def test_a_reward_puts_off_exclusion_to_the_fifth_strike():
    ratings = Ratings()
    history = [ratings.update("a", bad) for bad in (True, False, True, True, True, True)]
    assert history == [0.6, 0.65, 0.45, 0.25, 0.05, 0]


def test_the_denser_cluster_is_the_one_with_the_lower_score():
    points = np.array([[1.0, 0], [2, 0], [0, 1], [0, -1], [1, 0]])
    marked = np.array([True, True, False, False, False])
    assert spread(points[marked], 5) == pytest.approx(2 / 5 * (1 - 0))
    assert spread(points[~marked], 5) == pytest.approx(3 / 5 * (1 - (-1 - 1 + 0) / 3))
    assert (denser_cluster(points, marked) == marked).all()
    assert (denser_cluster(points, ~marked) == marked).all()


def test_the_poisoned_cluster_is_left_out_and_the_rest_count_equally(round_of):
    decision = paper().decide(round_of(LAYERS))
    assert [v.status for v in decision.verdicts.values()] == ["accepted"] * 3 + ["struck"] * 2
    assert [v.rating for v in decision.verdicts.values()] == [0.85] * 3 + [0.6] * 2
    np.testing.assert_allclose(decision.model["fc.weight"], [[0, 0], [0.1, 0], [0, 0]], atol=1e-6)
    assert decision.pairs == [(2, 0)]
    assert "water and dry" in decision.verdicts["3"].reason


def test_the_fourth_strike_excludes(round_of):
    defence = paper()
    statuses = [defence.decide(round_of(LAYERS)).verdicts["4"].status for _ in range(4)]
    assert statuses == [Status.STRUCK] * 3 + [Status.EXCLUDED]
    assert defence.ratings.blacklist == {"3", "4"}


def test_identical_updates_form_one_cluster_and_nobody_is_struck(round_of):
    verdicts = paper().decide(round_of([LAYERS[0]] * 4)).verdicts
    assert {verdict.status for verdict in verdicts.values()} == {Status.ACCEPTED}


@pytest.mark.parametrize(
    ("before", "after", "rejected"),
    [
        ((0, 2, 8), (0, 3, 7), False),  # SRec falls by exactly 0.1
        ((0, 2, 8), (0, 4, 6), True),  # by 0.2
        ((1, 3, 6), (2, 2, 6), False),  # ASR rises by exactly 0.1
        ((1, 3, 6), (3, 1, 6), True),  # by 0.2
        ((9, 0, 1), (0, 0, 10), False),  # both improve
    ],
)
def test_validation_keeps_the_old_model_if_srec_or_asr_worsens(round_of, before, after, rejected):
    defence, round_ = paper(before, after), round_of(LAYERS)
    assert not defence.decide(round_).rolled_back
    decision = defence.decide(round_)
    assert decision.rolled_back == rejected
    assert (decision.model is round_.model) == rejected
    assert decision.verdicts["3"].rating == 0.4


def test_line_24_takes_a_rejected_model_as_the_next_baseline(round_of):
    defence = paper((0, 0, 10), (5, 0, 5), (5, 0, 5))
    assert [defence.decide(round_of(LAYERS)).rolled_back for _ in range(3)] == [False, True, False]


def test_without_a_hazard_order_the_source_is_the_class_that_is_misread_more():
    matrix = np.array([[6, 4], [1, 9]])
    assert validation.orient((0, 1), None, matrix) == (0, 1)
    assert validation.orient((0, 1), None, matrix[::-1, ::-1]) == (1, 0)
    assert validation.orient((0, 1), (0, 1), matrix) == (1, 0)


def test_an_ambiguous_output_layer_must_be_named():
    model = {"a.weight": np.zeros((3, 5)), "b.weight": np.zeros((3, 3)), "b.bias": np.zeros(3)}
    setup = Setup(LABELS, lambda model: np.eye(3)[LABELS], paper().setup.classes)
    with pytest.raises(SetupError, match=r"any of a\.weight, b\.weight"):
        neurons.find_output_layer(model, setup)
    named = Setup(LABELS, setup.logits, setup.classes, output_layer="b")
    assert neurons.find_output_layer(model, named) == neurons.OutputLayer("b.weight", "b.bias", 0)
