"""Asking clients to evaluate the model. Their metrics are reported, and decide nothing."""

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord
from flwr.serverapp import Grid

from defend_strategy.channel import to_weights
from defend_strategy.loop.metrics import AggregateMetrics, aggregate_metrics
from defend_strategy.loop.pacing import Pacing
from defend_strategy.loop.rounds import Rounds, ask
from defend_strategy.loop.sampling import Sampling

_DRAW = 1 << 16  # no attempt at training has this number, so the cohorts differ


class Evaluation:
    """Shares the clients and the blacklist of `rounds`, and has deadlines of its own."""

    def __init__(self, rounds: Rounds) -> None:
        self._rounds, self._pacing = rounds, Pacing()

    def messages(
        self,
        grid: Grid,
        number: int,
        server_round: int,
        arrays: ArrayRecord,
        config: ConfigRecord,
        sampling: Sampling,
    ) -> list[Message]:
        """Choose the cohort and write its messages. The numbers are as in `Rounds.request`."""
        channel, wrapped = self._rounds.channel, self._rounds.wrapped
        roster, blacklist = channel.roster(grid), self._rounds.defence.ratings.blacklist
        left_out = blacklist | self._pacing.skipped(number, roster.keys() - blacklist, 1)
        if wrapped:
            own = wrapped.strategy.configure_evaluate(server_round, arrays, config, grid)
            written = {str(message.metadata.dst_node_id): message for message in own}
            return [written[c] for c in sampling.cohort(sorted(written), left_out, number, _DRAW)]
        cohort = sampling.cohort(sorted(roster), left_out, number, _DRAW)
        contents = channel.pack(server_round, to_weights(arrays), config, cohort)
        return [
            Message(content, roster[client], MessageType.EVALUATE)
            for client, content in zip(cohort, contents, strict=True)
        ]

    def ask(
        self, grid: Grid, number: int, messages: list[Message], timeout: float
    ) -> list[Message]:
        """The replies, in the order of their nodes."""
        if not messages:
            return []
        request = self._rounds.address(grid, number, {}, messages)
        needed = 1 if self._rounds.is_adaptive(grid) else None
        replies = ask(grid, request, timeout, self._pacing, needed)
        return [replies[node] for node in sorted(replies)]

    def metrics(
        self, server_round: int, replies: list[Message], key: str, custom: AggregateMetrics | None
    ) -> MetricRecord | None:
        """Aggregated by `custom`, or else by the wrapped strategy, or else weighted by `key`."""
        wrapped = self._rounds.wrapped
        if wrapped and not custom:
            own = wrapped.strategy.aggregate_evaluate
            return aggregate_metrics(replies, key, lambda *_: own(server_round, replies))
        return aggregate_metrics(replies, key, custom)
