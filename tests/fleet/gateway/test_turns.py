"""Races and timing of a turn, which real processes cannot be made to hit at will."""

import asyncio
from types import SimpleNamespace

import pytest

from defend_wire.flower import FLEET
from server.gateway.metrics import Metrics
from server.gateway.transfer import (
    DELAY_SECONDS,
    OVERTIME_SECONDS,
    SLOWEST_RATE,
    STALL_SECONDS,
    TransferClock,
    closing_time,
)
from server.gateway.turns import Turns
from server.gateway_client import Expectation

NODE, CALLER = 7, SimpleNamespace(proof={})


class Mailbox:
    """A SuperLink that gives each message once, oldest first. None is a deleted one."""

    def __init__(self, *waiting):
        self.waiting = list(waiting)

    async def fleet(self, method, _request, _proof):
        ids, self.waiting = list(filter(None, self.waiting[:1])), self.waiting[1:]
        return FLEET.response(
            method,
            messages_list=[{"metadata": {"message_id": id_}} for id_ in ids],
            message_object_trees=[{"object_id": id_} for id_ in ids],
        ).SerializeToString()


def pull_in_round(turns, message_id):
    turns.expect(Expectation(run=1, messages={NODE: message_id}, seconds=999))
    pulled = FLEET.parse_response("PullMessages", asyncio.run(turns.pull(CALLER, NODE)))
    return [message.metadata.message_id for message in pulled.messages_list]


def test_the_messages_of_missed_rounds_are_skipped():
    assert pull_in_round(Turns(Mailbox("a", None, None, "b", "c"), Metrics()), "c") == ["c"]


def test_a_pull_on_a_stale_turn_does_not_swallow_the_next_message():
    turns = Turns(Mailbox("next"), Metrics())
    assert pull_in_round(turns, "deleted") == []
    assert pull_in_round(turns, "next") == ["next"]


def test_a_round_does_not_wait_for_a_lost_message_or_an_absent_node():
    turns = Turns(Mailbox(), Metrics())
    pull_in_round(turns, "lost")
    assert "lost its message" in asyncio.run(turns.await_reply("lost")).failure
    turns.expect(Expectation(run=1, messages={1: "here", 2: "gone"}, seconds=999))
    turns.end_absent(online={1})
    failures = [asyncio.run(turns.await_reply(id_)).failure for id_ in ("here", "gone")]
    assert failures == ["", "it went offline"]


@pytest.mark.parametrize(
    ("pieces", "seconds"),
    [
        ([], 0),
        ([(0, 10**6, True), (4, 2 * 10**6, True), (8, 3 * 10**6, False)], 8),
        ([(0, 10**6, True)], STALL_SECONDS),
        ([(at, SLOWEST_RATE, True) for at in range(99)], DELAY_SECONDS + 1),  # one piece, again
        ([(at, at * SLOWEST_RATE // 10, True) for at in range(101)], DELAY_SECONDS + 10),
        ([(at / 2, 100 * at, at < 8) for at in range(9)], 4),
    ],
)
def test_only_a_transfer_that_moves_earns_time(pieces, seconds):
    clock = TransferClock()
    for piece in pieces:
        clock.advance(*piece)
    assert clock.seconds(now=1000) == seconds


def test_a_finished_server_stays_for_a_download_but_not_for_ever():
    assert closing_time(finished=0, linger=600, last_download=100) == 600
    assert closing_time(finished=0, linger=600, last_download=900) == 960
    assert closing_time(finished=0, linger=0, last_download=0) == 0
    assert closing_time(finished=0, linger=600, last_download=1e9) == 600 + OVERTIME_SECONDS
