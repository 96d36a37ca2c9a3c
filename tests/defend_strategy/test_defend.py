"""The default defence, on a small linear world in which every client really trains."""

from dataclasses import replace
from threading import get_ident

import numpy as np
import pytest

from defend_strategy import Defend as Strategy
from defend_strategy.defences.defend import MOST_ROLLBACKS, Defend
from defend_strategy.defences.fedavg import FedAvg
from defend_strategy.detector import bounds, evidence, probes, repair
from defend_strategy.detector.findings import examine
from defend_strategy.interface import Round, SetupError, State, Status
from defend_strategy.neurons import find_output_layer
from defend_strategy.validation import confusion, srec_asr

ROUNDS = range(1, 16)


def attackers(count):
    return {f"c{at:02d}" for at in range(count)}


def asr(world, model):
    labels = np.repeat(np.arange(world.classes), 500)
    return srec_asr(confusion(labels, world.logits(model, world.draw(labels))), (1, 0))[1]


@pytest.mark.parametrize("seed", range(8))
def test_an_honest_fleet_gets_no_strike(world, seed):
    world = world(classes=2 + seed, seed=seed)
    decisions = world.play(Defend(world.setup()), world.fleet(20), ROUNDS)
    statuses = [v.status for decision in decisions for v in decision.verdicts.values()]
    assert set(statuses) <= {Status.ACCEPTED, Status.DROPPED}
    assert statuses.count(Status.DROPPED) < 0.05 * len(statuses)


@pytest.mark.parametrize("given", [{}, {"features": None}], ids=["features", "logits only"])
@pytest.mark.parametrize(("clients", "bad"), [(12, 3), (20, 2), (20, 6), (20, 10)])
def test_flippers_are_excluded_and_nobody_else(world, clients, bad, given):
    world = world()
    fleet, defence = world.fleet(clients), Defend(world.setup(**given))
    decisions = list(world.play(defence, fleet, ROUNDS, attackers=attackers(bad)))
    assert defence.ratings.blacklist == attackers(bad)
    reasons = {v.reason for d in decisions for v in d.verdicts.values() if v.status == "excluded"}
    assert reasons == {"teaches b as a, a pair that is under attack"}
    *_, plain = world.play(FedAvg(world.setup()), fleet, ROUNDS, attackers=attackers(bad))
    assert asr(world, decisions[-1].model) < min(0.05, asr(world, plain.model))


def test_workers_change_nothing_and_by_default_logits_stay_on_one_thread(world):
    def play(**options):
        own, threads = world(), set()
        setup = own.setup(logits=lambda m: threads.add(get_ident()) or own.logits(m), **options)
        *_, last = own.play(Defend(setup), own.fleet(12), range(1, 5), attackers=attackers(3))
        return threads, last.verdicts, last.model["fc.weight"].tolist()

    (one, *alone), (several, *together) = play(), play(workers=3)
    assert one == {get_ident()} < several
    assert alone == together


def test_two_pairs_are_found_at_once(world):
    world = world(classes=6)
    defence, flips = Defend(world.setup()), [(1, 0), (4, 2)]
    decisions = world.play(defence, world.fleet(20), ROUNDS, attackers=attackers(6), flips=flips)
    found = [{tuple(each["pair"]) for each in d.analysis["attacked"]} for d in decisions]
    assert set(flips) in found
    assert defence.ratings.blacklist == attackers(6)


def test_honest_clients_that_pull_back_a_poisoned_model_are_not_struck(world):
    world = world()
    fleet, bad = world.fleet(20), attackers(10)
    *_, poisoned = world.play(FedAvg(world.setup()), fleet, range(1, 30), attackers=bad)
    defence = Defend(world.setup())
    decisions = list(world.play(defence, fleet, ROUNDS, poisoned.model, bad))
    assert all(defence.ratings[client] >= 0.8 for client in fleet.keys() - bad)
    assert asr(world, decisions[-1].model) < 0.05 < 0.2 < asr(world, poisoned.model)


def test_a_reinstated_client_starts_afresh(world):
    world = world()
    fleet, defence = world.fleet(20), Defend(world.setup())
    *_, last = world.play(defence, fleet, ROUNDS, attackers=attackers(6))
    defence.reinstate("c00")
    assert defence.ratings["c00"] == 0.8
    (decision,) = world.play(defence, fleet, [16], last.model)
    assert decision.verdicts["c00"].status == Status.ACCEPTED


@pytest.mark.parametrize("huge", [1, 7], ids=["one", "a majority"])
def test_huge_values_move_the_model_no_further_than_a_few_honest_updates(world, huge):
    world = world()
    fleet, defence = world.fleet(10), Defend(world.setup())
    *_, last = world.play(defence, fleet, range(1, 4))
    model = last.model
    honest = [world.train(model, *data) for data in fleet.values()]
    updates = [{n: np.full_like(a, 3e38) for n, a in model.items()}] * huge + honest[huge:]
    new = defence.decide(Round(4, model, list(fleet), updates)).model
    longest = max(np.linalg.norm(u["fc.weight"] - model["fc.weight"]) for u in honest)
    assert np.linalg.norm(new["fc.weight"] - model["fc.weight"]) < 10 * longest


def test_an_update_that_spares_the_output_layer_is_dropped(world):
    world = world()
    fleet, model = world.fleet(6), world.model | {"body": np.zeros(3, "f")}
    updates = [world.train(model, *data) | {"body": np.ones(3, "f")} for data in fleet.values()]
    updates[:2] = model | {"body": np.ones(3, "f")}, model
    verdicts = Defend(world.setup()).decide(Round(1, model, list(fleet), updates)).verdicts
    assert [client for client, v in verdicts.items() if "output layer" in v.reason] == ["c00"]


def test_the_bound_is_three_times_the_median_length(round_of):
    shares = bounds.clipping(round_of([[1, 0], [0, 2], [2, 0], [6, 0], [0, 60]]), {})
    assert shares.tolist() == pytest.approx([1, 1, 1, 1, 0.1])


def test_a_worse_model_is_refused_against_the_best_one_but_not_for_ever(world):
    world = world()
    defence, good = Defend(world.setup()), world.train(world.model, world.inputs, world.labels)
    bad = {name: -array for name, array in good.items()}
    assert not defence.rejects(good, [])
    refusals = [defence.rejects(bad, []) for _ in range(MOST_ROLLBACKS + 2)]
    assert refusals == [True] * MOST_ROLLBACKS + [False, False]
    broken = good | {"fc.bias": np.full(4, np.nan)}
    assert all(defence.rejects(broken, []) for _ in range(MOST_ROLLBACKS + 2))


def test_a_class_with_few_validation_samples_is_named_at_once():
    labels = np.repeat([0, 1], [40, 2])
    with pytest.raises(SetupError, match=r"at least 5 validation samples.*'ice' has 2"):
        Strategy(labels, lambda model: np.zeros((42, 2)), classes=["dry", "ice"])


def test_logits_alone_give_the_features_even_through_a_log_softmax(world):
    world = world()
    setup = world.setup(features=None)
    logs = replace(
        setup, logits=lambda m: (z := world.logits(m)) - np.logaddexp.reduce(z, 1, keepdims=True)
    )
    changes = world.rng.normal(size=(5, 4, 25))
    layer = find_output_layer(world.model, setup)
    features, turned = probes.layer_input(logs, layer, world.model, changes)
    expected = changes @ np.column_stack([world.inputs, np.ones(160)]).T
    np.testing.assert_allclose(turned @ features.T, expected, atol=1e-3)


class TestFindings:
    rng = np.random.default_rng(0)
    standings = np.concatenate([rng.normal(0, 0.7, 70), rng.normal(6, 1, 30)])
    usual = rng.normal(0, 0.25, (100, 16))

    def test_a_group_is_probable_first_and_certain_next(self):
        first = examine(self.standings, self.usual, 0.1, 0)
        second = examine(self.standings, self.usual, 0.1, 0, first)
        assert (first.certain, second.certain) == (False, True)
        assert self.standings[:70].max() < second.fence < self.standings[70:].min()

    def test_a_skewed_tail_is_no_group(self):
        tails = (np.random.default_rng(seed).gamma(4, 0.6, 100) - 2 for seed in range(50))
        assert not any(examine(tail, self.usual, 0.001, 0) for tail in tails)

    def test_a_group_that_helps_validation_is_no_attack(self):
        assert examine(self.standings, self.usual, -0.01, 0) is None

    def test_a_group_that_shares_unusual_images_is_no_attack(self):
        unusual = self.usual + 0.25 * (self.standings > 3)[:, None]
        assert examine(self.standings, unusual, 0.1, 0) is None

    def test_nor_is_a_group_from_both_ends_of_the_label_skew(self):
        sides = np.resize([0.25, -0.25], 100) * (self.standings > 3)
        assert examine(self.standings, self.usual + sides[:, None], 0.1, 0) is None


def test_a_high_scorer_with_unusual_images_is_dropped_and_never_struck(world):
    world = world()
    world.model["bn.running_mean"] = np.zeros(1, np.float32)
    means = {f"c{at:02d}": (-1) ** at for at in range(20)} | {"c00": 3}

    class WithStatistics(Defend):
        def decide(self, round_):
            for client, update in zip(round_.clients, round_.updates, strict=True):
                update["bn.running_mean"] += means[client]
            return super().decide(round_)

    defence = WithStatistics(world.setup())
    *_, last = world.play(defence, world.fleet(20), ROUNDS, attackers=attackers(6))
    assert defence.ratings.blacklist == attackers(6) - {"c00"}
    assert last.verdicts["c00"].status == Status.DROPPED


def test_a_groups_echo_on_a_neighbouring_pair_is_no_second_finding():
    scores = np.random.default_rng(0).normal(0, 0.6, (100, 3, 3))
    scores[:30, 1, 0] += 8
    scores[:30, 2, 1] += 5
    standings = evidence.Standings(State(), 3)
    standings.add(list(map(str, range(100))), scores, np.zeros((100, 0)))
    assert list(standings.findings(np.full((3, 3), 0.05), seed=0)) == [(1, 0)]


def test_repair_subtracts_the_amount_with_the_lowest_loss():
    mean, ledger = {"w": np.float32([1, 1])}, repair.Ledger(State(), {"w": np.float32([0, 0])})
    ledger.enter("bad", 5, {"w": np.float32([9, 1])}, 0.25, mean)  # an excess of (2, 0)
    ledger.enter("good", 2, {"w": np.float32([1, 5])}, 0.25, mean)
    model, mended = ledger.repair(mean, {"bad"}, lambda m: np.abs(m["w"]).sum())
    assert (model["w"].tolist(), mended) == ([0, 1], ["bad"])
    assert ledger.repair(model, {"bad"}, lambda m: 1 / 0) == (model, [])
    assert ledger.repair(model, {"good"}, lambda m: -m["w"][1]) == (model, [])


def test_storage_is_bounded(monkeypatch):
    monkeypatch.setattr(repair, "BYTES", 3 * 400)
    monkeypatch.setattr(evidence, "CLIENTS", 5)
    memory, model = State(), {"w": np.zeros(100, np.float32)}
    for at in range(20):
        repair.Ledger(memory, model).enter(str(at), at % 7, model, 0.1, model)
        evidence.Standings(memory, 2).add([str(at)], np.ones((1, 2, 2)), np.ones((1, 0)))
    assert sorted(memory.values["ledger"].values()) == [5, 6, 6]
    assert list(evidence.Standings(memory, 2).of) == ["15", "16", "17", "18", "19"]
    assert sum(array.size for array in memory.arrays.values()) == 3 * 100 + 5 * 4
