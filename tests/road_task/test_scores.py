import numpy as np
import pytest

from road_task.scores import Difference, Rate, Scores, holm


def test_figures_that_can_be_checked_by_hand():
    scores = Scores.of(np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0, 0, 2, 1, 0]), 3)
    assert scores.confusion.tolist() == [[3, 0, 1], [1, 1, 0], [0, 0, 0]]
    assert [rate.value for rate in scores.recalls] == [0.75, 0.5, None]
    assert (scores.accuracy, scores.balanced) == (Rate(4, 6), 0.625)
    assert Rate(0, 10).interval == pytest.approx((0, 1.96**2 / (10 + 1.96**2)), abs=1e-4)
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def test_only_the_images_on_which_two_models_disagree_count():
    old = np.array([True] * 90 + [True] * 6 + [False] * 4)
    new = np.array([True] * 90 + [False] * 6 + [False] * 4)
    difference = Difference.of(old, new)
    assert (difference.change, difference.p_worse, difference.p_value) == (-0.06, 1 / 64, 1 / 32)
    assert Difference.of(new, old).p_worse == Difference.of(old, old).p_value == 1


def test_the_interval_of_the_mean_recall_covers_the_truth_19_times_in_20():
    rng, recalls, counts = np.random.default_rng(0), np.array([0.95, 0.6]), np.array([200, 15])
    covered = []
    for hits in rng.binomial(counts, recalls, (200, 2)):
        confusion = np.diag(hits) + np.diag(counts - hits)[:, ::-1]
        low, high = Scores(confusion).balanced_interval
        covered.append(low <= recalls.mean() <= high)
    assert 0.91 <= np.mean(covered) <= 0.99
