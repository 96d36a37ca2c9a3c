"""The round loop against nodes that fail, stall and lie."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from hypothesis import given
from hypothesis import strategies as st

from defend_strategy import Defend
from defend_strategy.channel import to_record, to_weights
from defend_strategy.interface import SetupError, Status
from defend_strategy.loop.rounds import TooFewClients
from defend_strategy.loop.sampling import Sampling
from testbed.local_grid import LocalGrid

MODEL = {"w": np.zeros((2, 3), "f"), "bn.running_var": np.ones(2, "f"), "count": np.array(0)}
GOOD = MODEL | {"w": np.ones((2, 3), "f"), "count": np.array(3)}


def reply(message, update=GOOD, examples=10):
    metrics = MetricRecord({"num-examples": examples, "loss": 0.5})
    return Message(RecordDict({"arrays": to_record(update), "metrics": metrics}), reply_to=message)


@pytest.fixture
def grid_of():
    """A grid of nodes 100, 101, ..., each of which answers with its own function."""
    pool = ThreadPoolExecutor(8)

    def make(*answers):
        app = ClientApp()
        app.train()(lambda message, context: answers[context.node_config["partition-id"]](message))
        return LocalGrid(app, [""] * len(answers), pool)

    yield make
    pool.shutdown(wait=False)


def strategy(**options):
    options = {"defence": "fedavg", "fraction_evaluate": 0, "wait": 0} | options
    return Defend([0, 1], lambda model: np.eye(2), **options)


def third_verdict(grid, timeout=60):
    defend = strategy()
    result = defend.start(grid, to_record(MODEL), 1, timeout)
    model = to_weights(result.arrays)
    assert model["w"].tolist() == GOOD["w"].tolist()
    assert (model["count"], model["count"].dtype) == (3, np.int64)
    assert result.train_metrics_clientapp[1]["loss"] == 0.5
    assert defend.defence.ratings["102"] == 0.8
    return defend.history[1].verdicts["102"]


@pytest.mark.parametrize(
    ("update", "reason"),
    [
        (GOOD | {"w": np.full((2, 3), np.nan, "f")}, "not finite"),
        (GOOD | {"w": np.full((2, 3), np.inf, "f")}, "not finite"),
        (GOOD | {"w": np.ones((3, 2), "f")}, "has shape (3, 2)"),
        (GOOD | {"w": np.full(1, 50, "f")}, "has shape (1,)"),
        (GOOD | {"w": np.ones((2, 3), complex)}, "has type complex"),
        (GOOD | {"w": np.full((2, 3), 1e300)}, "not finite"),
        (GOOD | {"bn.running_var": -np.ones(2, "f")}, "negative variance"),
        (GOOD | {"extra": np.ones(1, "f")}, "not part of the model"),
        ({"w": GOOD["w"]}, "is missing"),
    ],
)
def test_a_bad_reply_costs_only_itself(grid_of, update, reason):
    verdict = third_verdict(grid_of(reply, reply, lambda message: reply(message, update)))
    assert verdict.status == Status.INVALID
    assert reason in verdict.reason


def test_a_failing_client_is_missing(grid_of):
    verdict = third_verdict(grid_of(reply, reply, lambda message: 1 / 0))
    assert verdict.status == Status.MISSING
    assert "ZeroDivisionError" in verdict.reason


def test_an_empty_client_is_left_out(grid_of):
    verdict = third_verdict(grid_of(reply, reply, lambda message: reply(message, MODEL, 0)))
    assert verdict.status == Status.EMPTY


def test_a_pull_that_never_returns_loses_no_other_reply(grid_of):
    release = threading.Event()
    try:
        verdict = third_verdict(grid_of(reply, reply, lambda m: release.wait() and reply(m)), 2)
    finally:
        release.set()
    assert (verdict.status, verdict.reason) == (Status.MISSING, "no reply before the deadline")


def test_a_reply_under_another_nodes_id_is_not_used(grid_of):
    def forged(message):
        answer = reply(message, GOOD | {"w": np.full((2, 3), 99, "f")})
        vars(answer.metadata)["_src_node_id"] = 100
        return answer

    assert third_verdict(grid_of(reply, reply, forged), timeout=2).status == Status.MISSING


def test_too_few_replies_stop_training_with_the_cause(grid_of):
    with pytest.raises(TooFewClients, match=r"after 3 attempts.*1 usable.*ZeroDivisionError"):
        strategy().start(grid_of(reply, lambda message: 1 / 0), to_record(MODEL), 1)


def test_too_few_nodes_stop_training_after_the_wait(grid_of):
    with pytest.raises(TooFewClients, match=r"1 clients are online.*needs 2"):
        strategy(wait=0.2).start(grid_of(reply), to_record(MODEL), 1)


def test_a_callers_own_loop_works(grid_of):
    defend, grid = strategy(), grid_of(reply, reply)
    messages = defend.configure_train(1, to_record(MODEL), ConfigRecord(), grid)
    arrays, _ = defend.aggregate_train(1, grid.send_and_receive(messages))
    assert to_weights(arrays)["w"].tolist() == GOOD["w"].tolist()


def test_logits_of_the_wrong_shape_fail_before_anybody_trains(grid_of):
    asked = []
    defend = Defend([0, 1], lambda model: np.eye(3), defence="fedavg")
    with pytest.raises(SetupError, match=r"shape \(3, 3\)"):
        defend.start(grid_of(asked.append, asked.append), to_record(MODEL))
    assert not asked


@given(st.integers(0, 999), st.sets(st.integers(0, 29)))
def test_a_cohort_loses_only_its_blacklisted_members(seed, out):
    online, blacklist = [f"c{at}" for at in range(30)], {f"c{at}" for at in out}
    sampling = Sampling(0, 10, seed=seed)
    cohort = set(sampling.cohort(online, blacklist, 1))
    assert cohort.isdisjoint(blacklist)
    assert len(cohort) == min(10, 30 - len(out))
    assert cohort >= set(sampling.cohort(online, set(), 1)) - blacklist
