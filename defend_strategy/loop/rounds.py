"""One round of training: choose a cohort, ask it, check its replies, let the defence decide."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from flwr.app import ConfigRecord, Message, MessageType
from flwr.serverapp import Grid

from defend_common.errors import Unavailable
from defend_strategy.channel import BadReply, Channel
from defend_strategy.interface import Decision, Defence, Round, Status, Verdict
from defend_strategy.loop.layout import Layout
from defend_strategy.loop.pacing import Pacing
from defend_strategy.loop.replies import MeteredGrid, check_update, collect
from defend_strategy.loop.sampling import Sampling
from defend_strategy.loop.wrapped import Wrapped
from defend_strategy.weights import Weights

ATTEMPTS = 3
_REASON_LENGTH = 300
T = TypeVar("T")


class TooFewClients(Unavailable, ConnectionError):
    """Training cannot go on, because too few clients are online or give usable replies."""


class TooFewReplies(TooFewClients):
    """One attempt at a round failed. Another cohort may do better."""


@dataclass(frozen=True)
class Request:
    """A round that has been written, and its clients' nodes."""

    number: int
    model: Weights
    nodes: dict[str, int]
    messages: list[Message]


def with_attempts(play: Callable[[int], T]) -> T:
    """Call `play` with the number of each attempt, until it gets enough usable replies."""
    for attempt in range(ATTEMPTS):
        try:
            return play(attempt)
        except TooFewReplies as error:
            shortage = error
    raise TooFewClients(f"after {ATTEMPTS} attempts, {shortage}")


def ask(
    grid: Grid, request: Request, timeout: float, pacing: Pacing, needed: int | None
) -> dict[int, Message]:
    """The replies to a request, by node. With `needed` replies in, overdue ones may be given up."""
    clients = {node: client for client, node in request.nodes.items()}

    def named(seconds: Mapping[int, float]) -> dict[str, float]:
        return {clients[node]: value for node, value in seconds.items()}

    def may_end(replied: Mapping[int, float], awaited: Mapping[int, float]) -> bool:
        return needed is not None and pacing.may_end(named(replied), named(awaited), needed)

    got = collect(grid, request.messages, timeout, may_end)
    missed = [client for node, client in clients.items() if node not in got.replies]
    pacing.note(request.number, named(got.seconds), missed, got.timed_out)
    return got.replies


class Rounds:
    """Plays rounds for a defence. Its results depend on the seed and the replies alone."""

    def __init__(
        self,
        defence: Defence,
        channel: Channel,
        wrapped: Wrapped | None = None,
        adaptive_deadline: bool | None = None,
    ) -> None:
        self.defence, self.channel, self.wrapped = defence, channel, wrapped
        self.sampling, self.layout, self.pacing = Sampling(), Layout(), Pacing()
        self._adaptive_deadline, self._started = adaptive_deadline, False

    def play(
        self, grid: Grid, number: int, model: Weights, config: ConfigRecord, timeout: float
    ) -> tuple[Decision, list[Message]]:
        """Play a round, again with another cohort if too few replies are usable."""

        def attempt(count: int) -> tuple[Decision, list[Message]]:
            request = self.request(grid, number, number, model, config, count)
            return self.conclude(request, self.ask(grid, request, timeout, count))

        return with_attempts(attempt)

    def request(
        self,
        grid: Grid,
        number: int,
        server_round: int,
        model: Weights,
        config: ConfigRecord,
        attempt: int,
    ) -> Request:
        """Lines 3 and 4: choose the cohort and write its messages.

        `number` counts all rounds so far. `server_round` is Flower's count, which clients see.
        """
        roster, sampling = self._wait_for_clients(grid), self.sampling
        blacklist = self.defence.ratings.blacklist
        skipped = self.pacing.skipped(number, roster.keys() - blacklist, sampling.min_replies)
        # A message's id is the hash of its content, and whoever knows it can answer the message.
        nonce = {"nonce": secrets.token_hex(16)}
        if self.wrapped:
            config.update(nonce)  # no copy: a strategy's changes to the config last, as in Flower
            written = self.wrapped.configure(server_round, model, self.layout, config, grid)
            roster = {str(node): node for node in written}
        left_out = blacklist if attempt == ATTEMPTS - 1 else blacklist | skipped
        cohort = sampling.cohort(sorted(roster), left_out, number, attempt)
        if self.wrapped:
            messages = [written[roster[client]] for client in cohort]
        else:
            contents = self.channel.pack(
                server_round, model, ConfigRecord({**config, **nonce}), cohort
            )
            messages = [
                Message(content, roster[client], MessageType.TRAIN, group_id=str(server_round))
                for client, content in zip(cohort, contents, strict=True)
            ]
        return Request(number, model, {client: roster[client] for client in cohort}, messages)

    def address(
        self, grid: Grid, number: int, model: Weights, messages: Sequence[Message]
    ) -> Request:
        """The request for messages that a caller wrote, less those to blacklisted clients."""
        by_node = {message.metadata.dst_node_id: message for message in messages}
        nodes = {
            client: node
            for client, node in sorted(self.channel.roster(grid).items())
            if node in by_node and client not in self.defence.ratings.blacklist
        }
        return Request(number, model, nodes, [by_node[node] for node in nodes.values()])

    def is_adaptive(self, grid: Grid) -> bool:
        """Whether a round may end before its timeout. By default only where no link can suffer."""
        wanted = self._adaptive_deadline
        return isinstance(grid, MeteredGrid) if wanted is None else wanted

    def ask(self, grid: Grid, request: Request, timeout: float, attempt: int) -> dict[int, Message]:
        """The replies to a training request. After a failed attempt, it waits for everybody."""
        needed = self.sampling.min_replies if self.is_adaptive(grid) and not attempt else None
        return ask(grid, request, timeout, self.pacing, needed)

    def conclude(
        self, request: Request, replies: Mapping[int, Message]
    ) -> tuple[Decision, list[Message]]:
        """Let the defence judge the usable replies. Also gives the replies that it accepted."""
        updates: dict[str, Weights] = {}
        unusable: dict[str, Verdict] = {}
        for client, node in request.nodes.items():
            outcome = self._read(client, replies.get(node), request.model)
            if isinstance(outcome, Verdict):
                unusable[client] = outcome
            else:
                updates[client] = outcome
        faults = Counter(v.reason for v in unusable.values() if v.status != Status.EMPTY)
        if (usable := len(request.nodes) - faults.total()) < self.sampling.min_replies:
            reasons = "; ".join(f"{count} x {reason}" for reason, count in faults.most_common(3))
            raise TooFewReplies(
                f"round {request.number} got {usable} usable replies and needs "
                f"{self.sampling.min_replies} ({reasons or 'no more clients were asked'})"
            )
        decision = self._decide(request, updates, replies)
        verdicts = dict(sorted({**decision.verdicts, **unusable}.items()))
        model = self.layout.with_constants(decision.model)
        accepted = [replies[request.nodes[client]] for client in _accepted(decision)]
        return replace(decision, model=model, verdicts=verdicts), accepted

    def _decide(
        self, request: Request, updates: dict[str, Weights], replies: Mapping[int, Message]
    ) -> Decision:
        model, wrapped = self.layout.without_constants(request.model), self.wrapped
        round_ = Round(request.number, model, list(updates), list(updates.values()))
        if not updates:
            return Decision(model, {})
        if not wrapped:
            return self.defence.decide(round_)

        def aggregate(passed: Mapping[str, Weights]) -> Weights:
            return wrapped.aggregate({request.nodes[c]: u for c, u in passed.items()}, replies)

        decision = self.defence.decide(replace(round_, aggregate=aggregate))
        if not wrapped.pending or decision.rolled_back:
            return decision
        # The defence has its own way to combine updates, as the median has. Its result stands in
        # for each accepted update, so that the strategy's optimiser and noise still apply.
        stand_ins = dict.fromkeys(_accepted(decision), decision.model)
        return replace(decision, model=aggregate(stand_ins))

    def _read(self, client: str, reply: Message | None, model: Weights) -> Weights | Verdict:
        if reply is None:
            return Verdict(Status.MISSING, "no reply before the deadline")
        if reply.has_error():
            last_line = reply.error.reason.strip().rpartition("\n")[2] if reply.error.reason else ""
            return Verdict(Status.MISSING, f"failed: {last_line[-_REASON_LENGTH:]!r}")
        try:
            update = self.channel.unpack(client, reply.content, model)
            if update is None:
                return Verdict(Status.EMPTY, "has no training data")
            return check_update(update, model, self.layout)
        except Exception as error:  # whatever a sender's bytes provoke costs only that sender
            reason = str(error) if isinstance(error, BadReply) else f"unreadable: {error!r}"
            return Verdict(Status.INVALID, reason[:_REASON_LENGTH])

    def _wait_for_clients(self, grid: Grid) -> dict[str, int]:
        sampling, deadline = self.sampling, time.monotonic() + self.sampling.wait
        while True:
            roster, blacklist = self.channel.roster(grid), self.defence.ratings.blacklist
            eligible = len(roster.keys() - blacklist)
            awaited = 0 if self._started else sampling.first_online - len(blacklist)
            if eligible >= (needed := max(awaited, sampling.min_replies)):
                self._started = True
                return roster
            if time.monotonic() > deadline:
                raise TooFewClients(
                    f"{eligible} clients are online and not blacklisted after {sampling.wait:g} s, "
                    f"and training needs {needed}"
                )
            time.sleep(0.1)


def _accepted(decision: Decision) -> list[str]:
    return [c for c, verdict in decision.verdicts.items() if verdict.status == Status.ACCEPTED]
