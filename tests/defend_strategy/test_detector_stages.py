"""The detector's stages, on numbers that a reader can check by hand."""

from dataclasses import replace

import numpy as np
import pytest

from defend_strategy.detector import mixture, signals, validation
from defend_strategy.detector.config import DetectorConfig
from defend_strategy.detector.state import DetectorState

CONFIG = DetectorConfig()
LABELS = np.repeat([0, 1, 2], 10)
MEANS = 4.0 * np.eye(3)  # each pair has a gap of 8
LOGITS = MEANS[LABELS] + np.random.default_rng(0).normal(0, 1e-6, (30, 3))
FLIPPED = np.array([[0.0, 4, 0], [-2, 6, 0], [0, 0, 4]])
"""Class 0 now prefers 1 by 4, and class 1 by 8: a gap of 4, and a midpoint of -6."""


def measure(means, others=(), neurons=None, class_lengths=(1, 1, 1)):
    tried = [signals.profile(LABELS, LOGITS + (each - MEANS)[LABELS]) for each in (means, *others)]
    sent = signals.baseline(LABELS, LOGITS, tried, CONFIG)
    if neurons is not None:
        lean = signals.Lean(np.array([0, 0, 0, 1]), np.array(class_lengths))
        sent = replace(sent, neurons=np.eye(3, 5), lean=lean)
    measured = signals.measure(sent, tried[0], neurons)
    return [float(each[0, 1]) for each in (*measured[:3], signals.score(measured, CONFIG))]


def test_a_flip_erases_the_gap_moves_the_boundary_and_takes_back_the_neurons():
    neurons = np.eye(3, 5) + np.outer([-0.05, 0.05, 0], [1, -1, 0, 0, 0])
    expected = [0.5, 0.75, 0.1, (0.5 * 0.775 * 0.125) ** (1 / 3)]
    assert measure(FLIPPED, neurons=neurons) == pytest.approx(expected, abs=1e-4)


def test_neurons_that_only_lean_along_the_mean_feature_lower_the_score():
    neurons = np.eye(3, 5) + np.outer([-1, 1, 0], [0, 0, 0, 1, 1])
    *_, taken_back, score = measure(FLIPPED, neurons=neurons)
    assert taken_back == 0
    assert score == pytest.approx((0.5 * 0.775 * 0.025) ** (1 / 3), abs=1e-4)


def test_a_gap_that_a_moved_threshold_widens_does_not_hide_a_flip():
    neurons = np.eye(3, 5) + np.outer([-1, 1, 0], [0, 0, 0, 1, 0])
    assert measure(FLIPPED, neurons=neurons, class_lengths=(1, 2, 1))[0] == pytest.approx(0.75)


def test_an_update_that_parts_the_two_neurons_scores_nothing():
    neurons = np.eye(3, 5) + np.outer([0.05, -0.05, 0], [1, -1, 0, 0, 0])
    assert measure(FLIPPED, neurons=neurons)[-1] == 0


def test_holding_only_the_target_moves_the_boundary_and_scores_nothing():
    erased, shift, _, score = measure(MEANS + np.array([0, 20, 0]))
    assert (erased, shift, score) == pytest.approx((0, 2.5, 0), abs=1e-3)


def test_a_pair_is_a_bystander_if_a_third_class_takes_the_source():
    assert measure(FLIPPED + np.array([0, 0, 30]))[1] < 0


def test_where_honest_updates_double_the_gap_halving_it_counts_for_little():
    widening = np.array([[4.0, 0, 0], [0, 12, 0], [0, 0, 4]])
    assert measure(FLIPPED, [widening])[0] == pytest.approx(4 / (3 * 8), abs=1e-4)


def thresholds(scores):
    table = np.float32(scores)[:, None]
    state = DetectorState((), np.array([1]), table, np.ones_like(table), np.zeros(2))
    return [float(each[0]) for each in mixture.thresholds(state, 2, CONFIG)]


def test_the_mixture_raises_the_thresholds_in_a_fleet_that_differs_more():
    attackers = [0.8] * 30
    alike = thresholds([*np.linspace(0, 0.05, 70), *attackers])
    varied = thresholds([*np.linspace(0, 0.5, 70) ** 2, *attackers])
    assert alike[0] < alike[1] < 0.25 < varied[1] < 0.8


def test_a_group_is_struck_at_a_score_at_which_one_client_alone_is_not():
    honest = list(np.linspace(0, 0.05, 70))
    assert thresholds([*honest, 0.25])[1] > 0.25 > thresholds([*honest, 0.25, *[0.4] * 10])[1]


def test_a_lone_odd_client_needs_a_higher_score_in_a_large_fleet_than_two_do():
    honest = [0.0] * 98
    assert thresholds([*honest, 0, 0.3])[1] > 0.3 > thresholds([*honest, 0.3, 0.3])[1]
    assert thresholds([*honest[:7], 0.3])[1] < 0.3


@pytest.mark.parametrize(
    ("elsewhere", "struck"),
    [([(2, 0), (2, 1)], False), ([(2, 0), (2, 0)], True), ([(2, 0), (1, 0)], True)],
    ids=["two pairs", "one pair", "one pair and the reverse"],
)
def test_clients_that_score_on_other_pairs_show_what_honest_differences_reach(elsewhere, struck):
    pairs, table = np.array([1, 2, 3, 5, 6, 7]), np.zeros((100, 6), np.float32)
    table[:30, 0], table[30, 0] = 0.5, 0.22
    for client, (source, target) in enumerate(elsewhere, 31):
        table[client, pairs == 3 * source + target] = 0.2
    state = DetectorState((), pairs, table, np.ones_like(table), np.zeros(2))
    drop, strike = (each[0] for each in mixture.thresholds(state, 3, CONFIG))
    assert drop < 0.22
    assert (strike < 0.22, strike < 0.5) == (struck, True)


@pytest.mark.parametrize("attackers", [0, 30])
def test_the_error_rate_holds_where_honest_root_scores_are_gaussian(attackers):
    rng, honest, struck = np.random.default_rng(0), 0, 0
    for _ in range(300):
        roots = np.append(rng.normal(0.1, 0.1, 70).clip(0), rng.normal(0.7, 0.1, attackers))
        beyond = roots**2 > thresholds(roots**2)[1]
        honest, struck = honest + beyond[:70].sum() / max(beyond.sum(), 1), struck + beyond.sum()
    assert honest / 300 <= CONFIG.error_rate
    assert struck >= 0.9 * 300 * attackers


@pytest.mark.parametrize(("lean", "expected"), [(-9, np.inf), (0, 0.2), (5, CONFIG.doubt_score)])
def test_validation_overrules_the_mixture_in_both_directions(lean, expected):
    sent = LOGITS + np.array([0, lean, 0])
    means = signals.class_means(LABELS, sent, 3)
    trial = validation.Trial(LABELS, sent, [means + np.array([0, 3, 0]), means, means, means])
    suspicion, pairs = np.array([[0.5 if lean <= 0 else 0.1], [0], [0], [0]]), np.array([[0, 1]])
    assert validation.drop_thresholds(
        trial, pairs, suspicion, np.array([False]), np.array([0.2]), CONFIG
    ) == [expected]


def test_where_every_update_erases_much_of_some_gap_the_signals_are_scaled_down():
    def largest(erased):
        return signals.discounted(signals.Signals(*[np.diag(erased)] * 4), CONFIG).erased.max()

    assert largest([0.1, 0.1, 0.9, 0.9]) == 0.9
    assert largest([0.25, 0.25, 0.9, 0.9]) == 0.45


def test_an_update_that_overshoots_is_scored_as_if_it_had_stopped():
    erased, shift = np.array([[1.0, 0], [0, 0]]), np.array([[2.0, 16], [0, 0]])
    result = signals.discounted(signals.Signals(erased, shift, erased, erased), CONFIG)
    assert [each[0, 0] for each in result] == [0.25, 0.5, 0.25, 1]
