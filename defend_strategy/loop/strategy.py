"""The Flower Strategy."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from numpy.typing import ArrayLike

from defend_strategy import defences, plugins
from defend_strategy.channel import Channel, PlainChannel, to_record, to_weights
from defend_strategy.interface import Decision, Defence, Setup, SetupError, Status
from defend_strategy.loop.metrics import mean_metrics
from defend_strategy.loop.replies import exchange
from defend_strategy.loop.rounds import Request, Rounds, Sampling
from defend_strategy.neurons import find_output_layer
from defend_strategy.weights import Weights

log = logging.getLogger("flwr")


class Defend(Strategy):
    """Federated averaging that keeps poisoned updates out and blacklists their senders.

    Parameters
    ----------
    labels
        The class number, from 0, of each validation sample that the server holds.
    logits
        Takes a model as NumPy arrays by name, and returns its validation logits
        (samples x classes).
    defence : default "defend"
        The name of a defence, the path of a `.py` file with one, or a `Defence` class.
    classes, output_layer, hazard, features, train : optional
        Class names for the reasons in verdicts, the output layer's name where it is ambiguous,
        and further knowledge that some defences use: see `Setup`.
    fraction_train, fraction_evaluate, min_train_nodes, min_evaluate_nodes, min_available_nodes
        As in Flower's `FedAvg`, with its defaults. Blacklisted nodes are never sampled.
    per_round : optional
        The size of a cohort, in place of `fraction_train`.
    min_replies : default 2
        A round with fewer usable replies is tried again, and the third such try stops training.
    wait : default 600
        Seconds to wait for enough nodes before training stops.
    seed : default 0
        Fixes the cohorts and the defence's random choices.
    workers : default 1
        How many threads may call `logits` at once. Raise it only if that function allows it.
    channel : optional
        The messages to use. By default, those of Flower's `FedAvg`.
    """

    def __init__(
        self,
        labels: ArrayLike,
        logits: Callable[[Weights], ArrayLike],
        *,
        defence: str | Callable[[Setup], Defence] = "defend",
        classes: Sequence[str] | None = None,
        output_layer: str | None = None,
        hazard: Sequence[int] | None = None,
        features: Callable[[Weights], np.ndarray] | None = None,
        train: Callable[[Weights, int], Weights] | None = None,
        fraction_train: float = 1.0,
        fraction_evaluate: float = 1.0,
        min_train_nodes: int = 2,
        min_evaluate_nodes: int = 2,
        min_available_nodes: int = 2,
        per_round: int | None = None,
        min_replies: int = 2,
        wait: float = 600.0,
        seed: int = 0,
        workers: int = 1,
        channel: Channel | None = None,
    ) -> None:
        numbers = np.asarray(labels)
        if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or numbers.min(initial=0) < 0:
            raise SetupError("labels must be one class number, counted from 0, for each sample")
        names = tuple(classes or map(str, range(int(numbers.max(initial=0)) + 1)))
        if len(names) < 2 or numbers.max(initial=0) >= len(names):
            raise SetupError("labels must cover at least two classes, and classes must name each")
        if workers < 1:
            raise SetupError(f"workers must be at least 1, and is {workers}")

        def checked_logits(model: Weights) -> np.ndarray:
            result = np.asarray(logits(model))
            if result.shape != (len(numbers), len(names)):
                raise SetupError(
                    f"logits returned shape {result.shape}, but the labels are {len(numbers)} "
                    f"samples of {len(names)} classes; every class needs validation samples"
                )
            return result

        make = plugins.find(defence, defences, Defence) if isinstance(defence, str) else defence
        numbers = numbers.astype(np.int64)
        knowledge = features, train, hazard, output_layer
        self.defence: Defence = make(
            Setup(numbers, checked_logits, names, *knowledge, seed, workers)
        )
        self.history: dict[int, Decision] = {}
        """The verdicts of each round that `start` played. The models are left out."""
        online = max(min_available_nodes, min_train_nodes)
        needed = min(min_replies, max(min_train_nodes, 1))
        cohort = (0.0, per_round) if per_round else (fraction_train, min_train_nodes)
        sampling = Sampling(*cohort, online, needed, wait, seed)
        self._rounds = Rounds(self.defence, channel or PlainChannel(), sampling)
        self._evaluation = Sampling(fraction_evaluate, min_evaluate_nodes, seed=seed)
        self._request: Request | None = None

    @property
    def blacklist(self) -> frozenset[str]:
        """The excluded clients. By default a client's name is its node id, as text."""
        return frozenset(self.defence.ratings.blacklist)

    def rounds(
        self,
        grid: Grid,
        model: Weights,
        numbers: Iterable[int],
        timeout: float,
        config: ConfigRecord | None = None,
    ) -> Iterator[tuple[int, Decision, MetricRecord]]:
        """The round loop. Yields each round's number, decision and the clients' mean metrics."""
        self._check(model)
        for number in numbers:
            decision, metrics = self._rounds.play(
                grid, number, model, config or ConfigRecord(), timeout
            )
            model = decision.model
            yield number, decision, metrics

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Train as `FedAvg.start` does, except that no reply can stall or crash a round."""
        self.summary()
        result = Result(arrays=initial_arrays)

        def evaluate_centrally(number: int) -> None:
            if evaluate_fn and (metrics := evaluate_fn(number, result.arrays)) is not None:
                result.evaluate_metrics_serverapp[number] = metrics

        evaluate_centrally(0)
        model, numbers = to_weights(initial_arrays), range(1, num_rounds + 1)
        for number, decision, metrics in self.rounds(grid, model, numbers, timeout, train_config):
            result.arrays = self._record(number, decision)
            result.train_metrics_clientapp[number] = metrics
            config = evaluate_config or ConfigRecord()
            messages = self.configure_evaluate(number, result.arrays, config, grid)
            replies = exchange(grid, messages, timeout).values()
            if (evaluation := self.aggregate_evaluate(number, replies)) is not None:
                result.evaluate_metrics_clientapp[number] = evaluation
            evaluate_centrally(number)
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """The messages of a round, for callers with a loop of their own."""
        self._request = self._rounds.request(grid, server_round, to_weights(arrays), config)
        return self._request.messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        """Conclude the round of `configure_train`. The caller vouches for each reply's sender."""
        if self._request is None or self._request.number != server_round:
            raise RuntimeError(f"round {server_round} was not configured")
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        decision, metrics = self._rounds.conclude(self._request, by_node)
        return self._record(server_round, decision), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Ask clients that are not blacklisted to evaluate the model."""
        if self._evaluation.fraction == 0:
            return []
        channel, blacklist = self._rounds.channel, self.defence.ratings.blacklist
        roster = channel.roster(grid)
        cohort = self._evaluation.cohort(sorted(roster), blacklist, server_round, 1 << 16)
        contents = channel.pack(server_round, to_weights(arrays), config, cohort)
        return [
            Message(content, roster[client], MessageType.EVALUATE)
            for client, content in zip(cohort, contents, strict=True)
        ]

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """The mean of the clients' metrics. They are reported, and decide nothing."""
        return mean_metrics(replies) or None

    def summary(self) -> None:
        """Log the settings."""
        setup = self.defence.setup
        log.info(
            "Defend: %s, on %d validation samples of %d classes; %s",
            *(type(self.defence).__name__, len(setup.labels), len(setup.classes)),
            self._rounds.sampling,
        )

    def _check(self, model: Weights) -> None:
        """Fail on a wrong set-up before any client trains."""
        setup = self.defence.setup
        logits = setup.logits(model)
        if self.defence.reads_neurons:
            find_output_layer(model, setup)
        if logits.min() >= 0 and 0 < logits.max() < 1 and np.allclose(logits.sum(axis=1), 1):
            raise SetupError("logits returned probabilities; leave out the final softmax")

    def _record(self, number: int, decision: Decision) -> ArrayRecord:
        self.history[number] = Decision(
            {}, decision.verdicts, decision.pairs, decision.rolled_back, decision.analysis
        )
        counts = Counter(verdict.status for verdict in decision.verdicts.values())
        log.info("Round %d: %s", number, ", ".join(f"{n} {s}" for s, n in counts.items()))
        for client, verdict in decision.verdicts.items():
            if verdict.status in (Status.EXCLUDED, Status.INVALID, Status.MISSING):
                log.warning("Node %s %s: %s", client, verdict.status, verdict.reason)
        return to_record(decision.model)
