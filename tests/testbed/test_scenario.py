import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from defend_strategy import plugins
from defend_wire.records import Instruction
from road_task.errors import TaskError
from road_task.learner import logits
from road_task.partition import dirichlet_partition
from testbed import attacks
from testbed.attack import Attack, Turn
from testbed.attacks.adaptive import strongest
from testbed.rehearsal import Rehearsal
from testbed.scenario import Scenario
from testbed.settings import FleetSettings

LABELS = np.repeat(np.arange(4), 4)
SMALL = {"model": "tiny_cnn", "train_size": 300, "test_size": 60, "clients": 10}


def changed(name, number):
    attack = plugins.find(name, attacks, Attack)([(2, 0)], 4, FleetSettings())
    flipped = attack.relabel(LABELS, number)
    return sorted((int(a), int(b)) for a, b in zip(LABELS, flipped, strict=True) if a != b)


def test_each_attack_flips_what_it_says_when_it_says():
    every = [(2, 0)] * 4
    assert changed("flip", 1) == every
    assert changed("half", 1) == every[:2]
    assert [n for n in range(1, 12) if changed("intermittent", n)] == [5, 10]
    assert (changed("sleeper", 30), changed("sleeper", 31)) == ([], every)
    second = changed("changing-pair", 6)
    assert (changed("changing-pair", 5), changed("changing-pair", 11)) == (every, every)
    assert set(second[0]) == {1, 3}
    assert changed("two-pairs", 1) == sorted(every + second)


def test_frozen_head_and_scaled_change_the_update():
    def update(attack):
        scenario = Scenario(FleetSettings(**SMALL, attack=attack, samples_per_client=20))
        model, client = scenario.learner.initial(0), scenario.participant(min(scenario.malicious))
        # No gradient passes the first model's output layer of zeros.
        model = scenario.learner.train(model, scenario.samples(0), 0)
        trained = client.train(Instruction(1, 0, "int8", [], {}), model)
        return {name: trained[name] - model[name] for name in ("head.weight", "backbone.0.weight")}

    plain, frozen, scaled = map(update, ["flip", "frozen-head", "scaled"])
    assert frozen["backbone.0.weight"].any()
    assert not frozen["head.weight"].any()
    np.testing.assert_allclose(scaled["head.weight"], 10 * plain["head.weight"], atol=1e-6)


def attackers(attack, **changes):
    """A head-training fleet, a model that has learnt, and each attacker's samples."""
    values = SMALL | {"train": "head", "samples_per_client": 100, "alpha": 100, "attack": attack}
    scenario = Scenario(FleetSettings(**values | changes))
    model = scenario.learner.train(scenario.learner.initial(0), scenario.train, 0)
    return scenario, model, {index: scenario.samples(index) for index in scenario.attacks}


def turn(scenario, index, model, number=1):
    return scenario.participant(index).train(Instruction(number, 0, "int8", [], {}), model)


class Recorder:
    """A learner that remembers what it last trained on."""

    def __init__(self, learner):
        self._learner, self.features = learner, learner.features

    def train(self, model, samples, seed):
        self.samples = samples
        return self._learner.train(model, samples, seed)


@pytest.mark.parametrize("attack", ["flip", "half", "boundary", "graded", "omit", "framing"])
def test_the_truth_counts_the_labels_that_were_trained_on(attack):
    scenario, model, held = attackers(attack, malicious=0.6)
    true = dict(zip(scenario.train.digests, scenario.train.labels, strict=True))
    scenario.learner = recorder = Recorder(scenario.learner)
    for index in held:
        turn(scenario, index, model, 6)
        used = zip(recorder.samples.digests, recorder.samples.labels, strict=True)
        false = sum(true[digest] != label for digest, label in used)
        assert scenario.truth()["malicious"][scenario.name(index)] == false


def test_boundary_flips_the_source_images_that_look_most_like_the_target():
    scenario, model, held = attackers("boundary")
    (source, target), (index, own) = scenario.attack.pairs[0], next(iter(held.items()))
    scenario.learner = recorder = Recorder(scenario.learner)
    turn(scenario, index, model)
    used = recorder.samples.take(np.isin(recorder.samples.rows, own.rows[own.labels == source]))
    scores = logits(recorder, model, used)
    margins, flipped = scores[:, source] - scores[:, target], used.labels == target
    assert flipped.sum() == (len(used) + 1) // 2
    assert margins[flipped].max() <= margins[~flipped].min() + 1e-6


def test_graded_attackers_are_evenly_spread():
    graded = plugins.find("graded", attacks, Attack)([(1, 0)], 2, FleetSettings())
    flips = [(graded.member(n, 6).relabel(np.ones(100, int), 1) == 0).sum() for n in range(6)]
    assert flips == [100, 83, 66, 49, 32, 15]


def test_omit_hurts_the_source_class_and_framing_tilts_towards_it():
    def margin_gained(attack, number):
        scenario, model, held = attackers(attack)
        (source, target), index = scenario.attack.pairs[0], next(iter(held))
        sources = scenario.train.take(scenario.train.labels == source)
        before, after = (
            logits(scenario.learner, each, sources).mean(axis=0)
            for each in (model, turn(scenario, index, model, number))
        )
        return (after - before)[source] - (after - before)[target]

    omitted, quiet, bait = margin_gained("omit", 1), *(margin_gained("framing", n) for n in (1, 6))
    assert omitted < 0 < bait
    assert abs(quiet) < bait / 20


def test_adaptive_sends_what_its_rehearsal_accepts_and_more_than_an_honest_client():
    scenario, model, held = attackers("adaptive", classes="dry,water")
    (index, own), learner, pairs = next(iter(held.items())), scenario.learner, scenario.attack.pairs
    known = Turn(1, model, own, learner, 0, lambda: list(held.values()), scenario.train)
    rehearsal, sent = Rehearsal(known, 2, scenario.settings), turn(scenario, index, model)
    assert rehearsal.accepts(sent)
    assert rehearsal.harm(sent, pairs) > rehearsal.harm(learner.train(model, own, 0), pairs)


@pytest.mark.parametrize(("limit", "sent"), [(9, 4), (1.6, 1.2), (0.1, 0)])
def test_adaptive_stays_a_little_below_the_strength_that_is_refused(limit, sent):
    update = strongest({"w": np.zeros(1)}, {"w": np.ones(1)}, lambda tried: tried["w"][0] < limit)
    assert update["w"][0] == pytest.approx(sent)


def test_an_attack_file_overrides_the_documented_methods(tmp_path):
    (file := tmp_path / "early.py").write_text(
        "from testbed.attack import Attack\n"
        "class Early(Attack):\n"
        "    def active(self, number): return self.pairs if number <= 10 else []\n"
        "    def chosen(self, sources): return sources[:2]\n"
        "    def train(self, learner, model, samples, seed): return samples.labels\n"
    )
    scenario, model, held = attackers(str(file))
    index, own = next(iter(held.items()))
    assert [(turn(scenario, index, model, n) != own.labels).sum() for n in (10, 11)] == [2, 0]


@given(st.integers(1, 50), st.sampled_from([0.001, 0.3, 100]), st.integers(0, 99))
def test_a_partition_gives_each_sample_one_owner_or_each_client_its_size(clients, alpha, seed):
    owned = dirichlet_partition(LABELS, clients, alpha, seed)
    assert (len(owned), sorted(np.concatenate(owned))) == (clients, list(range(16)))
    assert {len(own) for own in dirichlet_partition(LABELS, clients, alpha, seed, 7)} == {7}


def test_the_fleet_depends_on_the_seed_and_not_on_the_defence():
    def fleet(**changes):
        scenario = Scenario(FleetSettings(**SMALL, **changes))
        return scenario.truth(), [scenario.samples(at).rows.tolist() for at in range(10)]

    assert fleet(defense="krum") == fleet() != fleet(seed=1)
    assert len(fleet()[0]["malicious"]) == 3


def test_label_noise_changes_its_share_of_labels():
    clean, noisy = (
        Scenario(FleetSettings(**SMALL, samples_per_client=4000, label_noise=share)).samples(0)
        for share in (0, 0.05)
    )
    assert (clean.labels != noisy.labels).mean() == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flip": "watr:dry"}, "did you mean 'water'"),
        ({"flip": "water:water"}, "a target that differs"),
        ({"classes": "wet,ice"}, "need a pair to attack"),
        ({"classes": "dry,water", "attack": "two-pairs"}, "needs two pairs"),
        ({"train": "head", "attack": "frozen-head"}, "needs --train full"),
    ],
)
def test_an_impossible_attack_is_explained(changes, message):
    with pytest.raises(TaskError, match=message):
        Scenario(FleetSettings(**SMALL | changes))
