"""A client whose sensor differs from the server's, beside one that flips labels."""

from functools import partial

import numpy as np
import pytest

from defend_strategy import Defend
from defend_strategy.defences.defend import DefaultDefence
from defend_strategy.interface import SetupError, Status


@pytest.fixture
def play(world):
    """c00 and c01 flip. The sensor of c02 reads class 3 as class 2, but has inputs of its own."""

    def play(views):
        own = world(classes=5, rate=0.5)
        own.centres[:, 12:] = 0
        at_night = np.roll(own.centres, 12, axis=1) / 2
        at_night[3] = own.centres[2]

        def draw(labels, centres):
            return centres[labels] + 0.3 * own.rng.normal(size=(len(labels), 24))

        own.draw = partial(draw, centres=own.centres)
        own.inputs, fleet = own.draw(own.labels), own.fleet(20)
        fleet["c02"] = draw(own.labels, at_night), own.labels
        view = partial(own.logits, inputs=draw(own.labels, at_night))
        defence = DefaultDefence(own.setup(views=views(view)))
        return defence, list(own.play(defence, fleet, range(1, 12), attackers={"c00", "c01"}))

    return play


def test_without_its_view_the_odd_sensor_passes_for_a_flipper(play):
    defence, _ = play(lambda view: [])
    assert defence.ratings.blacklist == {"c00", "c01", "c02"}


def test_with_its_view_it_is_dropped_and_never_struck(play):
    defence, decisions = play(lambda view: [view])
    assert defence.ratings.blacklist == {"c00", "c01"}
    verdicts = [decision.verdicts["c02"] for decision in decisions]
    assert Status.STRUCK not in {verdict.status for verdict in verdicts}
    excused = [verdict for verdict in verdicts if "gain_elsewhere" in verdict.evidence]
    assert {verdict.status for verdict in excused} == {Status.DROPPED}
    assert all("other light" in each.reason for each in excused)
    assert not any("strike_threshold" in each.evidence for each in excused)
    assert {pair for decision in decisions for pair in decision.pairs} == {(1, 0)}


def test_a_view_that_breaks_excuses_nobody(play):
    defence, _ = play(lambda view: [lambda model: view(model) * np.nan])
    assert defence.ratings.blacklist >= {"c00", "c01"}


def test_a_view_of_another_shape_is_refused(world):
    own = world()
    strategy = Defend(own.labels, own.logits, views=[lambda model: own.logits(model)[1:]])
    with pytest.raises(SetupError, match="shape"):
        strategy.defence.setup.views[0](own.model)
