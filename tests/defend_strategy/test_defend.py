"""The default defence, on a small linear world in which every client really trains."""

from dataclasses import fields
from functools import partial
from threading import get_ident

import numpy as np
import pytest

from defend_strategy import Defend as Strategy
from defend_strategy.defences.defend import DefaultDefence
from defend_strategy.defences.fedavg import FedAvg
from defend_strategy.detector import signals, state
from defend_strategy.detector.lean import find_lean
from defend_strategy.interface import Round, SetupError, State, Status
from defend_strategy.neurons import find_output_layer
from defend_strategy.validation import confusion, srec_asr
from defend_strategy.weights import mean

ROUNDS = range(1, 16)


@pytest.fixture
def world(world):
    """With as much local training as a vehicle does."""
    return partial(world, rate=0.5)


def attackers(count):
    return {f"c{at:02d}" for at in range(count)}


def asr(world, model):
    labels = np.repeat(np.arange(world.classes), 500)
    return srec_asr(confusion(labels, world.logits(model, world.draw(labels))), (1, 0))[1]


@pytest.mark.parametrize("seed", range(8))
def test_an_honest_fleet_gets_no_strike(world, seed):
    world = world(classes=2 + seed, seed=seed)
    decisions = world.play(DefaultDefence(world.setup()), world.fleet(20), ROUNDS)
    statuses = [v.status for decision in decisions for v in decision.verdicts.values()]
    assert set(statuses) <= {Status.ACCEPTED, Status.DROPPED}
    assert statuses.count(Status.DROPPED) < 0.05 * len(statuses)


@pytest.mark.parametrize("given", [{}, {"features": None, "train": None}], ids=["all", "logits"])
@pytest.mark.parametrize(("clients", "bad"), [(12, 3), (20, 2), (20, 6), (20, 10)])
def test_flippers_are_excluded_and_nobody_else(world, clients, bad, given):
    world = world()
    fleet, defence = world.fleet(clients), DefaultDefence(world.setup(**given))
    decisions = list(world.play(defence, fleet, ROUNDS, attackers=attackers(bad)))
    assert defence.ratings.blacklist == attackers(bad)
    reasons = {v.reason for d in decisions for v in d.verdicts.values() if v.status == "excluded"}
    assert all(reason.startswith("The update taught the model to call b a:") for reason in reasons)
    *_, plain = world.play(FedAvg(world.setup()), fleet, ROUNDS, attackers=attackers(bad))
    assert asr(world, decisions[-1].model) < min(0.05, asr(world, plain.model))


def test_workers_change_nothing_and_by_default_logits_stay_on_one_thread(world):
    def play(**options):
        own, threads = world(), set()
        setup = own.setup(logits=lambda m: threads.add(get_ident()) or own.logits(m), **options)
        *_, last = own.play(
            DefaultDefence(setup), own.fleet(12), range(1, 5), attackers=attackers(3)
        )
        return threads, last.verdicts, last.model["fc.weight"].tolist()

    (one, *alone), (several, *together) = play(), play(workers=3)
    assert one == {get_ident()} < several
    assert alone == together


def test_two_pairs_are_found_at_once(world):
    world = world(classes=6)
    defence, flips = DefaultDefence(world.setup()), [(1, 0), (4, 2)]
    decisions = world.play(defence, world.fleet(20), ROUNDS, attackers=attackers(6), flips=flips)
    found = [{tuple(each["pair"]) for each in d.analysis["attacked"]} for d in decisions]
    assert set(flips) in found
    assert defence.ratings.blacklist == attackers(6)


def test_honest_clients_that_pull_back_a_poisoned_model_are_not_struck(world):
    world = world()
    fleet, bad = world.fleet(20), attackers(10)
    *_, poisoned = world.play(FedAvg(world.setup()), fleet, range(1, 30), attackers=bad)
    defence = DefaultDefence(world.setup())
    decisions = list(world.play(defence, fleet, ROUNDS, poisoned.model, bad))
    assert all(defence.ratings[client] >= 0.8 for client in fleet.keys() - bad)
    assert asr(world, decisions[-1].model) < 0.05 < 0.2 < asr(world, poisoned.model)


def test_a_reinstated_client_starts_afresh(world):
    world = world()
    fleet, defence = world.fleet(20), DefaultDefence(world.setup())
    *_, last = world.play(defence, fleet, ROUNDS, attackers=attackers(6))
    defence.reinstate("c00")
    assert defence.ratings["c00"] == 0.8
    (decision,) = world.play(defence, fleet, [16], last.model)
    assert decision.verdicts["c00"].status == Status.ACCEPTED


@pytest.mark.parametrize("huge", [1, 7], ids=["one", "a majority"])
def test_huge_values_move_the_model_no_further_than_a_few_honest_updates(world, huge):
    world = world()
    fleet, defence = world.fleet(10), DefaultDefence(world.setup())
    *_, last = world.play(defence, fleet, range(1, 4))
    model = last.model
    honest = [world.train(model, *data) for data in fleet.values()]
    updates = [{n: np.full_like(a, 3e38) for n, a in model.items()}] * huge + honest[huge:]
    new = defence.decide(Round(4, model, list(fleet), updates)).model
    longest = max(np.linalg.norm(world.train(world.model, *d)["fc.weight"]) for d in fleet.values())
    assert np.linalg.norm(new["fc.weight"] - model["fc.weight"]) < 10 * longest


def test_the_bound_does_not_hide_flippers_where_honest_clients_have_nothing_left_to_learn(world):
    world = world()
    world.centres *= 3
    world.inputs, fleet = world.draw(world.labels), world.fleet(12)
    *_, earlier = world.play(FedAvg(world.setup()), fleet, range(1, 20))
    defence = DefaultDefence(world.setup())
    list(world.play(defence, fleet, ROUNDS, earlier.model, attackers(3)))
    assert defence.ratings.blacklist == attackers(3)


@pytest.fixture
def beside_honest(world):
    """A trained model, a flip of it, and a function that judges some updates among honest ones."""
    world = world()
    fleet = world.fleet(12)
    *_, last = world.play(FedAvg(world.setup()), fleet, range(1, 4))
    honest = [world.train(last.model, *data) for data in fleet.values()]
    flipped = world.train(last.model, world.inputs, np.where(world.labels == 1, 0, world.labels))

    def judge(*updates):
        round_ = Round(4, last.model, list(fleet), [*updates, *honest[len(updates) :]])
        return DefaultDefence(world.setup()).decide(round_)

    return last.model, flipped, judge


def test_a_flip_shows_in_the_two_output_neurons(beside_honest):
    _, flipped, judge = beside_honest
    decision = judge(*[flipped] * 4)
    evidence = decision.verdicts["c00"].evidence
    assert 0.1 < evidence["neurons"] != evidence["erased"]
    assert set(np.argsort(decision.analysis["magnitudes"])[-2:]) == {0, 1}


def test_an_update_that_overshoots_counts_as_far_as_the_limit(beside_honest):
    model, flipped, judge = beside_honest
    amplified = {name: model[name] + 100 * (flipped[name] - model[name]) for name in model}
    evidence = judge(amplified).verdicts["c00"].evidence
    assert (evidence["source"], evidence["target"]) == (1, 0)
    assert evidence["shift"] == pytest.approx(DefaultDefence.config.max_shift)


@pytest.mark.parametrize(
    "honest",
    [(0.4, 0.45, 0.1, 0.3), (0.6, 0.9, 0.15, 0.5), (1.2, 2, 0.02, 1)],
    ids=["a few wrong labels", "hard drives", "one class"],
)
def test_of_two_classes_an_honest_client_beside_flippers_earns_no_strike(
    world, monkeypatch, honest
):
    world = world(classes=2)
    model = world.train(world.model, world.inputs, world.labels)
    # Erased, shift, neurons and blurred, of flippers, the honest client and the others.
    rows = [(0.4, 1.5, 0.1, 0.3)] * 6 + [honest] + [(0, 0, 0, 0)] * 13
    measured = signals.Signals(*np.einsum("us,p->sup", rows, [0, 1]))
    monkeypatch.setattr(signals, "discounted", lambda *_: measured)
    defence, clients = DefaultDefence(world.setup()), [f"c{at:02d}" for at in range(20)]
    *_, last = (defence.decide(Round(n, model, clients, [model] * 20)) for n in range(1, 7))
    assert defence.ratings.blacklist == attackers(6)
    assert (last.verdicts["c06"].status, last.verdicts["c06"].rating) == (Status.DROPPED, 0.8)


def test_one_huge_update_does_not_hide_the_flipper_beside_it(beside_honest):
    model, flipped, judge = beside_honest
    # It widens every gap, and favours the target.
    huge = {"fc.weight": 1e3 * model["fc.weight"], "fc.bias": np.float32([1e5, 0, 0, 0])}
    alone, beside = (judge(flipped, *more).verdicts["c00"].evidence for more in ([], [huge]))
    assert beside["score"] > 0.5 * alone["score"] > 0.1


def test_the_only_holders_of_a_class_are_not_silenced_by_clients_with_nothing_to_learn(world):
    world = world()
    defence, easy = DefaultDefence(world.setup()), np.zeros(200, int)
    model = world.model | {"fc.bias": np.float32([9, 0, 0, 0])}
    updates = [world.train(model, world.draw(easy), easy) for _ in range(8)]
    updates += [world.train(model, *data) for data in world.fleet(2).values()]
    new = defence.decide(Round(1, model, list("0123456789"), updates)).model
    assert new["fc.weight"] == pytest.approx(mean(updates)["fc.weight"])


def test_a_round_of_tiny_updates_does_not_stall_the_next(world):
    world = world()
    fleet, defence = world.fleet(6), DefaultDefence(world.setup(train=None))
    (first,) = world.play(defence, fleet, [1])
    tiny = {name: array + 1e-7 for name, array in first.model.items()}
    defence.decide(Round(2, first.model, list(fleet), [tiny] * 6))
    (third,) = world.play(defence, fleet, [3], first.model)
    (plain,) = world.play(FedAvg(world.setup()), fleet, [3], first.model)
    assert third.model["fc.weight"] == pytest.approx(plain.model["fc.weight"])


def test_a_model_that_validation_shows_to_be_broken_is_refused(world):
    world = world()
    fleet, defence = world.fleet(6), DefaultDefence(world.setup())
    *_, last = world.play(defence, fleet, range(1, 4))
    for factor, refused in (1.1, False), (-1, True), (np.nan, True):
        result = {name: factor * array for name, array in last.model.items()}
        updates = [world.train(last.model, *data) for data in fleet.values()]
        decision = defence.decide(Round(4, last.model, list(fleet), updates, lambda _, r=result: r))
        assert decision.rolled_back == refused
        assert decision.model is (last.model if refused else result)


def test_a_pair_that_the_model_cannot_tell_apart_gets_nobody_struck(world):
    world = world()
    world.centres[1] = world.centres[0]
    world.inputs = world.draw(world.labels)
    decisions = world.play(
        DefaultDefence(world.setup()), world.fleet(20), ROUNDS, None, attackers(6)
    )
    verdicts = [verdict for decision in decisions for verdict in decision.verdicts.values()]
    assert not {Status.STRUCK, Status.EXCLUDED} & {verdict.status for verdict in verdicts}


def test_weak_flippers_are_dropped_because_validation_is_better_without_them(world):
    world = world()
    fleet, bad = world.fleet(20), attackers(10)
    *_, poisoned = world.play(FedAvg(world.setup()), fleet, range(1, 30), attackers=bad)
    (decision,) = world.play(DefaultDefence(world.setup()), fleet, [1], poisoned.model, bad)
    dropped = {c: v.evidence for c, v in decision.verdicts.items() if v.status == Status.DROPPED}
    assert len(dropped) > 3
    assert dropped.keys() <= bad
    assert all(
        each["drop_threshold"] == DefaultDefence.config.doubt_score for each in dropped.values()
    )


def test_flippers_that_spare_the_output_layer_are_excluded_too(world):
    world = world()
    fleet, model = world.fleet(20), world.train(world.model, world.inputs, world.labels)
    model |= {"body": np.zeros((4, 24), "f")}

    def merged(each):
        return {"fc.weight": each["fc.weight"] + each["body"], "fc.bias": each["fc.bias"]}

    defence = DefaultDefence(
        world.setup(logits=lambda m: world.logits(merged(m)), output_layer="fc")
    )
    for number in range(1, 8):
        updates = {}
        for client in sorted(fleet.keys() - defence.ratings.blacklist):
            inputs, labels = fleet[client]
            if client in attackers(5):
                trained = world.train(merged(model), inputs, np.where(labels == 1, 0, labels))
                updates[client] = model | {"body": 3 * (trained["fc.weight"] - model["fc.weight"])}
            else:
                updates[client] = model | world.train(merged(model), inputs, labels)
        defence.decide(Round(number, model, list(updates), list(updates.values())))
    assert defence.ratings.blacklist == attackers(5)


def test_the_figures_of_every_verdict_agree_with_each_other(world):
    world = world(classes=5)
    config = DefaultDefence.config
    decisions = world.play(
        DefaultDefence(world.setup()), world.fleet(20), ROUNDS, None, attackers(8)
    )
    verdicts = [verdict for decision in decisions for verdict in decision.verdicts.values()]
    assert {verdict.status for verdict in verdicts} >= {"accepted", "struck", "excluded"}
    for verdict in verdicts:
        figures = {"drop_threshold": np.inf, "strike_threshold": np.inf} | verdict.evidence
        measured = signals.Signals(*(figures[name] for name in signals.Signals._fields))
        assert figures["score"] == pytest.approx(signals.score(measured, config))
        struck = min(figures["score"], figures["mean_score"]) > figures["strike_threshold"]
        assert struck == (verdict.status in (Status.STRUCK, Status.EXCLUDED))
        assert (figures["suspicion"] > figures["drop_threshold"]) == (verdict.status != "accepted")


def test_an_attack_among_more_pairs_than_are_watched_is_found(world, monkeypatch):
    monkeypatch.setattr(state, "MAX_PAIRS", 6)
    monkeypatch.setattr(state, "MAX_CLIENTS", 18)
    world = world(classes=6)
    defence = DefaultDefence(world.setup())
    list(world.play(defence, world.fleet(20), ROUNDS, None, attackers(6)))
    assert defence.ratings.blacklist == attackers(6) - {"c04"}  # which has hardly a label to flip
    assert defence.memory.arrays["mean_scores"].shape == (18, 6)


def test_the_state_of_the_first_release_keeps_its_ratings_and_a_later_one_is_refused(world):
    world = world()
    defence, fleet = DefaultDefence(world.setup()), world.fleet(6)
    ratings = {"ratings": {"c00": "0", "c01": "2/5"}, "blacklist": ["c00"]}
    memory = {"turns": [["c01", 3]], "lengths": {"parameters": 1e-9}}
    defence.restore(
        State({"ratings": ratings, "memory": memory}, {"standings": np.ones((1, 4, 4))})
    )
    (decision,) = world.play(defence, fleet, [9])
    assert "c00" not in decision.verdicts
    assert decision.verdicts["c01"].rating == 0.45
    defence.memory.values["version"] += 1
    with pytest.raises(SetupError, match="upgrade"):
        list(world.play(defence, fleet, [10]))


def test_the_configuration_stays_small():
    assert len(fields(DefaultDefence.config)) <= 15


def test_a_class_with_few_validation_samples_is_named_at_once():
    labels = np.repeat([0, 1], [40, 2])
    with pytest.raises(SetupError, match=r"at least 5 validation samples.*'ice' has 2"):
        Strategy(labels, lambda model: np.zeros((42, 2)), classes=["dry", "ice"])


def test_noise_that_leaves_the_class_means_alone_is_dropped(world):
    world = world()
    fleet, defence = world.fleet(8), DefaultDefence(world.setup())
    *_, last = world.play(defence, fleet, range(1, 4))
    means = signals.class_means(world.labels, world.inputs, 4)
    noise = world.rng.normal(0, 0.4, (4, 24))
    noise -= noise @ np.linalg.pinv(means) @ means
    updates = [world.train(last.model, *data) for data in fleet.values()]
    updates[0]["fc.weight"] += noise
    verdicts = defence.decide(Round(4, last.model, list(fleet), updates)).verdicts
    assert [client for client, v in verdicts.items() if v.status == Status.DROPPED] == ["c00"]
    assert "blurred" in verdicts["c00"].reason


@pytest.mark.parametrize("given", [{}, {"features": None}], ids=["features", "logits"])
def test_the_direction_that_all_features_share_is_found(world, given):
    world = world(rate=0.01)
    world.centres += 3
    world.inputs, setup = world.draw(world.labels), world.setup(**given)
    updates = [world.train(world.model, *data) for data in world.fleet(8).values()]
    lean = find_lean(setup, find_output_layer(world.model, setup), world.model, updates)
    assert abs(lean.direction.sum()) > 0.8 * 24**0.5
    means = signals.class_means(world.labels, world.inputs, 4)
    assert lean.class_lengths == pytest.approx(means @ lean.direction, rel=1e-4)


@pytest.mark.parametrize(("statistics", "status"), [(0, Status.STRUCK), (1, Status.DROPPED)])
def test_two_classes_under_trained_statistics_cannot_be_judged(world, statistics, status):
    world = world(classes=2)
    fleet, defence = world.fleet(8), DefaultDefence(world.setup())
    model = world.train(world.model, world.inputs, world.labels) | {"bn.running_mean": np.zeros(1)}
    data = [(inputs, labels * (c != "c00")) for c, (inputs, labels) in fleet.items()]
    measured = {"bn.running_mean": np.full(1, float(statistics))}
    round_ = Round(1, model, list(fleet), [world.train(model, *own) | measured for own in data])
    *_, last = (defence.decide(round_) for _ in range(3))
    assert last.verdicts["c00"].status == status
