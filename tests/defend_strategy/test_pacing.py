"""Deadlines and skipped rounds, on a simulated clock."""

from concurrent.futures import ThreadPoolExecutor
from math import inf
from threading import Event

import pytest
from flwr.app import Message, RecordDict
from hypothesis import given
from hypothesis import strategies as st

from defend_strategy.loop import pacing
from defend_strategy.loop.pacing import Pacing
from defend_strategy.loop.rounds import Request, ask
from testbed.local_grid import LocalGrid


def play(seconds, rounds=30, timeout=3600):
    """The length and the repliers of each round, where client i takes `seconds[i]`."""
    pace, played, times = Pacing(), [], {str(at): value for at, value in enumerate(seconds)}
    for number in range(1, rounds + 1):
        cohort, now = times.keys() - pace.skipped(number, times.keys(), 2), 0.5
        while True:
            replied = {client: times[client] for client in cohort if times[client] <= now}
            awaited = dict.fromkeys(cohort - replied.keys(), now)
            if not awaited or now >= timeout or pace.may_end(replied, awaited, 2):
                break
            now = min(now * 1.02, timeout, *(times[client] for client in awaited))
        pace.note(number, replied, awaited, now >= timeout)
        played.append((now, set(map(int, replied))))
    return played


@pytest.mark.parametrize("seconds", [1, 4, 60, 600])
@pytest.mark.parametrize("silent", [1, 2])
def test_silent_clients_among_ten_less_than_double_the_time(seconds, silent):
    played = play([seconds] * (10 - silent) + [inf] * silent)
    assert sum(length for length, _ in played) < 2 * 30 * seconds
    assert all(len(replied) == 10 - silent for _, replied in played)


def test_many_silent_clients_cost_one_timeout():
    assert [length == 3600 for length, _ in play([60] * 6 + [inf] * 4)] == [True] + 29 * [False]


@pytest.mark.parametrize(("slowdown", "first"), [(2.9, 1), (5, 2), (11, 19), (23, 52)])
def test_a_slow_client_gets_in_and_stays_in(slowdown, first):
    played = play([60] * 9 + [60 * slowdown], 60)
    assert [n for n, (_, replied) in enumerate(played, 1) if 9 in replied] == [*range(first, 61)]


@given(st.lists(st.floats(1, 3000), min_size=4, max_size=16))
def test_instant_attackers_below_two_fifths_stay_a_minority(honest):
    attackers = (2 * len(honest) - 1) // 3
    for _, replied in play([0.01] * attackers + honest, 6):
        assert 2 * attackers < len(replied)


def test_a_client_that_reconnects_is_asked_again():
    pace, clients = Pacing(), set("abc")
    for number in 1, 2:
        pace.note(number, {"a": 1, "b": 1}, ["c"], False)
    assert pace.skipped(3, clients, 2) == {"c"}
    assert not pace.skipped(3, clients, 3)
    pace.skipped(4, clients - {"c"}, 2)
    assert not pace.skipped(5, clients, 2)


def test_a_round_ends_without_a_silent_client_but_waits_for_a_transfer(monkeypatch):
    monkeypatch.setattr(pacing, "MIN_SECONDS", 0)
    overdue, over = Event(), Event()

    class Metered(LocalGrid):
        def transfer_seconds(self, message_id):
            return 3600 if message_id == "2" else 0

    class Watched(Pacing):
        def may_end(self, replied, awaited, needed):
            if len(replied) == 8 and awaited["100"] > 2 * pacing.SLOWDOWN * max(replied.values()):
                assert not super().may_end(replied, awaited, needed)
                overdue.set()
            return super().may_end(replied, awaited, needed)

    def answer(message, context):
        if event := {100: over, 101: overdue}.get(context.node_id):
            event.wait()
        return Message(RecordDict(), reply_to=message)

    with ThreadPoolExecutor(10) as pool:
        grid = Metered(answer, [""] * 10, pool)
        nodes = {str(node): node for node in grid.get_node_ids()}
        request = Request(1, {}, nodes, [Message(RecordDict(), n, "train") for n in nodes.values()])
        try:
            assert sorted(ask(grid, request, 3600, Watched(), 2)) == [*range(101, 110)]
        finally:
            over.set(), overdue.set()
