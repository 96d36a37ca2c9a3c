"""One round of training: choose a cohort, ask it, check its replies, let the defence decide."""

import secrets
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from flwr.app import ConfigRecord, Message, MessageType, MetricRecord
from flwr.serverapp import Grid

from defend_strategy.channel import Channel
from defend_strategy.interface import Decision, Defence, Round, Status, Verdict
from defend_strategy.loop.metrics import mean_metrics
from defend_strategy.loop.replies import BadReply, check_update, exchange
from defend_strategy.weights import Weights

ATTEMPTS = 3
_REASON_LENGTH = 300


class TooFewClients(ConnectionError):
    """Training cannot go on, because too few clients are online or give usable replies."""


@dataclass(frozen=True)
class Sampling:
    """How many clients a round takes, and how long it waits for them."""

    fraction: float = 1.0
    """The share of the online clients in a cohort."""
    at_least: int = 2
    """The size of a cohort if the share gives fewer. It is smaller only if fewer are eligible."""
    first_online: int = 2
    """The clients, blacklisted or not, that must be online before the first round."""
    min_replies: int = 2
    wait: float = 600.0
    seed: int = 0

    def cohort(self, online: list[str], blacklist: set[str], *draw: int) -> list[str]:
        """Line 3 of Algorithm 1. The order ignores the blacklist, so defences share cohorts."""
        order = np.random.default_rng([self.seed, *draw]).permutation(len(online))
        eligible = [online[at] for at in order if online[at] not in blacklist]
        return sorted(eligible[: max(self.at_least, int(self.fraction * len(online)))])


@dataclass(frozen=True)
class Request:
    """A round that has been sent out."""

    number: int
    model: Weights
    nodes: dict[str, int]
    messages: list[Message]


class Rounds:
    """Plays rounds for a defence. Its results depend on the seed and the replies alone."""

    def __init__(self, defence: Defence, channel: Channel, sampling: Sampling) -> None:
        self.defence, self.channel, self.sampling = defence, channel, sampling
        self._started = False

    def play(
        self, grid: Grid, number: int, model: Weights, config: ConfigRecord, timeout: float
    ) -> tuple[Decision, MetricRecord]:
        """Play a round, again with another cohort if too few replies are usable."""
        for attempt in range(ATTEMPTS):
            request = self.request(grid, number, model, config, attempt)
            replies = exchange(grid, request.messages, timeout)
            try:
                return self.conclude(request, replies)
            except TooFewClients as error:
                shortage = error
        raise TooFewClients(f"after {ATTEMPTS} attempts, {shortage}")

    def request(
        self, grid: Grid, number: int, model: Weights, config: ConfigRecord, attempt: int = 0
    ) -> Request:
        """Lines 3 and 4: choose the cohort and write its messages."""
        roster = self._wait_for_clients(grid)
        blacklist = self.defence.ratings.blacklist
        cohort = self.sampling.cohort(sorted(roster), blacklist, number, attempt)
        # A message's id is the hash of its content, and whoever knows it can answer the message.
        config = ConfigRecord({**config, "nonce": secrets.token_hex(16)})
        contents = self.channel.pack(number, model, config, cohort)
        messages = [
            Message(content, roster[client], MessageType.TRAIN, group_id=str(number))
            for client, content in zip(cohort, contents, strict=True)
        ]
        return Request(number, model, {client: roster[client] for client in cohort}, messages)

    def conclude(
        self, request: Request, replies: Mapping[int, Message]
    ) -> tuple[Decision, MetricRecord]:
        """Let the defence judge the usable replies. Also gives the accepted ones' metrics."""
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
            raise TooFewClients(
                f"round {request.number} got {usable} usable replies and needs "
                f"{self.sampling.min_replies} ({reasons})"
            )
        round_ = Round(request.number, request.model, list(updates), list(updates.values()))
        decision = self.defence.decide(round_) if updates else Decision(request.model, {})
        verdicts = dict(sorted({**decision.verdicts, **unusable}.items()))
        accepted = (c for c in updates if verdicts[c].status == Status.ACCEPTED)
        metrics = mean_metrics(replies[request.nodes[client]] for client in accepted)
        return replace(decision, verdicts=verdicts), metrics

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
            return check_update(update, model)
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
