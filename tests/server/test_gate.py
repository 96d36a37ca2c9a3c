"""The release gate's rule, on answers that a reader can count."""

import numpy as np
import pytest

from server.gate import Answers, judge

CLASSES = ("dry", "wet", "water")


def answers(each, wrong=((), (), ()), classes=CLASSES):
    """A model that takes the images at `wrong` of each class for the next class."""
    predicted = np.repeat(np.arange(3), each).reshape(3, each)
    for label, positions in enumerate(wrong):
        predicted[label, list(positions)] = (label + 1) % 3
    return Answers(classes, predicted.ravel())


def gate(each, new, old, strict=False):
    return judge(np.repeat(np.arange(3), each), new, old, "the last release", "test", strict)


def test_the_same_answers_pass_even_a_strict_gate():
    model = answers(40, ([1], [2, 3], []))
    verdict = gate(40, model, model, strict=True)
    assert verdict.ship
    assert "no worse than the last release on 120 test images" in verdict.reason


def test_a_gain_overall_does_not_make_up_for_a_loss_on_one_class():
    verdict = gate(100, answers(100, ([], [], range(6))), answers(100, (range(30), [], [])))
    assert verdict.overall.new > verdict.overall.old
    assert not verdict.ship
    assert verdict.reason.endswith(": recall of water fell from 100.0% to 94.0%.")
    assert verdict.classes["water"].p_worse == pytest.approx(1 / 2**6)


def test_small_losses_on_every_class_add_up():
    verdict = gate(400, answers(400, 3 * [range(3)]), answers(400))
    assert not any(recall.worse for recall in verdict.classes.values())
    assert not verdict.ship


def test_a_small_loss_that_chance_explains_passes_unless_the_gate_is_strict():
    new, old = answers(100, (range(6), [], [])), answers(100, (range(10, 15), [], []))
    assert gate(100, new, old).ship
    assert not gate(100, new, old, strict=True).ship


def test_a_large_loss_is_held_even_if_there_are_too_few_images_to_prove_it():
    verdict = gate(5, answers(5, ([], [], [0, 1])), answers(5, ([0, 1], [], [])))
    assert verdict.classes["water"].p_worse == 0.25
    assert not verdict.ship


def test_classes_match_by_name_and_a_new_one_is_a_gain():
    old = Answers(("Wet", "DRY"), np.repeat([1, 0, 0], 10))
    verdict = gate(10, answers(10), old)
    assert verdict.ship
    assert [recall.old for recall in verdict.classes.values()] == [1, 1, 0]


def test_a_model_that_lacks_a_class_is_held():
    verdict = gate(10, answers(10), answers(10, classes=(*CLASSES, "ice")))
    assert not verdict.ship
    assert "lacks the class ice" in verdict.reason
