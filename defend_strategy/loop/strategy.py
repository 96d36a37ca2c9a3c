"""The Flower Strategy."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from numpy.typing import ArrayLike

from defend_strategy import defences, plugins
from defend_strategy.channel import WEIGHT, Channel, PlainChannel, to_record, to_weights
from defend_strategy.interface import Decision, Defence, Setup, SetupError, Status
from defend_strategy.loop.campaign import Campaign
from defend_strategy.loop.classifier import Classifier
from defend_strategy.loop.evaluation import Evaluation
from defend_strategy.loop.finishing import NamedCosts
from defend_strategy.loop.log import keep_metrics, log, log_decision
from defend_strategy.loop.metrics import AggregateMetrics, aggregate_metrics
from defend_strategy.loop.rounds import Request, Rounds, TooFewReplies, with_attempts
from defend_strategy.loop.sampling import Sampling
from defend_strategy.loop.wrapped import Wrapped
from defend_strategy.weights import Weights


class Defend(Strategy):
    """Federated averaging that keeps poisoned updates out and blacklists their senders.

    Parameters
    ----------
    labels
        The class of each validation sample that the server holds: a number from 0, or a member
        of `classes`.
    logits
        Takes a model as NumPy arrays by name, and returns its validation logits: samples x
        classes or, for two classes, one logit a sample.
    strategy : optional
        A Flower strategy, such as `FedAdam`, that samples and configures the nodes and aggregates
        the updates that pass. By default they are averaged.
    defence : default "defend"
        The name of a defence, the path of a `.py` file with one, or a `Defence` class.
    calibrate : default True for the defence "defend"
        Whether `start` returns a model that is calibrated on the validation set.
    costs : optional
        For calibration, the cost of an error by (true class, predicted class). Others cost 1.
    classes : optional
        The names of the classes, in the order of the logits.
    output_layer, statistics : optional
        The names of the output layer and of BatchNorm's statistics, if they are not found.
    hazard, features, train, views : optional
        Further knowledge that some defences use: see `Setup`.
    fraction_train, fraction_evaluate, min_train_nodes, min_evaluate_nodes, min_available_nodes
        As in Flower's `FedAvg`, with its defaults. Blacklisted nodes are never sampled.
    arrayrecord_key, configrecord_key, train_metrics_aggr_fn, evaluate_metrics_aggr_fn
        As in `FedAvg`.
    weighted_by_key : default "num-examples"
        Weights the metrics. It never weights the updates, because a node can lie about it.
    per_round : optional
        The size of a cohort, in place of `fraction_train`.
    min_replies : default 2, or 1 where a cohort may be one node
        A round with fewer usable replies is tried again, and the third such try stops training.
    wait : default 600
        Seconds to wait for enough nodes before training stops.
    adaptive_deadline : default False, but True behind the gateway of `defend server`
        Whether a round ends before its timeout when only a few overdue nodes are left.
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
        strategy: Strategy | None = None,
        defence: str | Callable[[Setup], Defence] = "defend",
        calibrate: bool | None = None,
        costs: NamedCosts | None = None,
        classes: Iterable[object] | None = None,
        output_layer: str | None = None,
        statistics: Collection[str] = (),
        hazard: Sequence[int] | None = None,
        features: Callable[[Weights], np.ndarray] | None = None,
        train: Callable[[Weights, int], Weights] | None = None,
        views: Iterable[Callable[[Weights], ArrayLike]] = (),
        fraction_train: float = 1.0,
        fraction_evaluate: float = 1.0,
        min_train_nodes: int = 2,
        min_evaluate_nodes: int = 2,
        min_available_nodes: int = 2,
        weighted_by_key: str = WEIGHT,
        arrayrecord_key: str = "arrays",
        configrecord_key: str = "config",
        train_metrics_aggr_fn: AggregateMetrics | None = None,
        evaluate_metrics_aggr_fn: AggregateMetrics | None = None,
        per_round: int | None = None,
        min_replies: int | None = None,
        wait: float = 600.0,
        adaptive_deadline: bool | None = None,
        seed: int = 0,
        workers: int = 1,
        channel: Channel | None = None,
    ) -> None:
        wrapped = Wrapped(strategy) if strategy else None
        self.calibrate = defence == "defend" if calibrate is None else calibrate
        if min_replies is None:
            min_replies = max(1, min(2, min_train_nodes, per_round or 2))
        _require(0 <= fraction_train <= 1, "fraction_train must be from 0 to 1")
        _require(0 <= fraction_evaluate <= 1, "fraction_evaluate must be from 0 to 1")
        _require(min_replies >= 1, "min_replies must be at least 1")
        _require(per_round is None or per_round >= min_replies, "per_round is below min_replies")
        _require(workers >= 1, "workers must be at least 1")
        _require(self.calibrate or not costs, "costs take effect only with calibrate=True")
        _require(not (wrapped and channel), "a wrapped strategy writes its messages: drop channel")
        _require(
            not wrapped or (arrayrecord_key, configrecord_key) == ("arrays", "config"),
            "give arrayrecord_key and configrecord_key to the wrapped strategy",
        )
        self.fraction_train, self.fraction_evaluate = fraction_train, fraction_evaluate
        self.min_train_nodes, self.min_evaluate_nodes = min_train_nodes, min_evaluate_nodes
        self.min_available_nodes, self.per_round = min_available_nodes, per_round
        self.min_replies, self.wait = min_replies, wait
        self.weighted_by_key = wrapped.weight_key if wrapped else weighted_by_key
        self.arrayrecord_key, self.configrecord_key = arrayrecord_key, configrecord_key
        self.train_metrics_aggr_fn = train_metrics_aggr_fn
        self.evaluate_metrics_aggr_fn = evaluate_metrics_aggr_fn
        self.history: dict[int, Decision] = {}
        """The verdicts of each round, counted across calls of `start`. Models are left out."""

        classifier = Classifier(labels, logits, classes, statistics, features, train)
        setup = classifier.setup(
            views, hazard=hazard, output_layer=output_layer, seed=seed, workers=workers
        )
        make_defence: Callable[[Setup], Defence] = (
            plugins.find(defence, defences, Defence) if isinstance(defence, str) else defence
        )
        channel = channel or PlainChannel(arrayrecord_key, configrecord_key, self.weighted_by_key)
        self._rounds = Rounds(make_defence(setup), channel, wrapped, adaptive_deadline)
        self._campaign = Campaign(classifier, self._rounds, make_defence, setup, costs or {})
        self._evaluation, self._seed = Evaluation(self._rounds), seed
        self._attempt = 0
        self._request: Request | None = None
        self._shortage: TooFewReplies | None = None

    @property
    def defence(self) -> Defence:
        """The defence, with its ratings."""
        return self._rounds.defence

    @property
    def rounds_done(self) -> int:
        """The number of the latest round that gave a model, counted across calls of `start`."""
        return self._campaign.rounds_done

    @property
    def blacklist(self) -> frozenset[str]:
        """The excluded clients. By default a client's name is its node id, as text."""
        return frozenset(self.defence.ratings.blacklist)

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
        """Train as `FedAvg.start` does, except that no reply can stall or crash a round.

        The last round's evaluations are of the returned model, which may be calibrated.
        """
        self.summary()
        first = self._campaign.starting_point(given := to_weights(initial_arrays))
        result = Result(arrays=initial_arrays if first is given else to_record(first))
        train_config = ConfigRecord() if train_config is None else train_config
        evaluate_config = ConfigRecord() if evaluate_config is None else evaluate_config
        on_server = partial(keep_metrics, result.evaluate_metrics_serverapp)
        if evaluate_fn:
            on_server(0, "on the server", evaluate_fn(0, initial_arrays))
        for number in range(1, num_rounds + 1):
            arrays, metrics = self._train(grid, number, result.arrays, train_config, timeout)
            keep_metrics(result.train_metrics_clientapp, number, "training", metrics)
            if arrays is not None:
                result.arrays, self._campaign.latest = arrays, to_weights(arrays)
            if self.calibrate and number == num_rounds and self._campaign.latest:
                result.arrays = self.calibrated(result.arrays)
                log.info("The final model is calibrated on the validation set")
            metrics = self._evaluate(grid, number, result.arrays, evaluate_config, timeout)
            keep_metrics(result.evaluate_metrics_clientapp, number, "on the nodes", metrics)
            if evaluate_fn:
                on_server(number, "on the server", evaluate_fn(number, result.arrays))
        log.info("Excluded nodes: %s", ", ".join(sorted(self.blacklist)) or "none")
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """The training messages of a round."""
        if self.fraction_train == 0 and not self.per_round:
            return []
        number, model = self._begin(server_round, arrays)
        self._request = self._rounds.request(
            grid, number, server_round, model, config, self._attempt
        )
        return list(self._request.messages)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Judge the replies to `configure_train`. With too few, the round gives no model."""
        request, self._request = self._request, None
        if request is None:
            if list(replies):
                raise RuntimeError(f"round {server_round} was not configured")
            return None, None
        # Flower's own errors name the SuperLink as their sender, so the message's id comes first.
        asked = {m.metadata.message_id: m.metadata.dst_node_id for m in request.messages}
        asked.pop("", None)
        by_node = {
            asked.get(reply.metadata.reply_to_message_id, reply.metadata.src_node_id): reply
            for reply in replies
        }
        try:
            decision, accepted = self._rounds.conclude(request, by_node)
        except TooFewReplies as error:
            log.warning("No new model: %s", error)
            self._shortage = error
            return None, None
        self._campaign.rounds_done, self._campaign.latest = request.number, decision.model
        self.history[request.number] = replace(decision, model={})
        log_decision(server_round, decision)
        return to_record(decision.model), self._train_metrics(accepted)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Ask clients that are not blacklisted to evaluate the model."""
        if self.fraction_evaluate == 0:
            return []
        sampling = Sampling(self.fraction_evaluate, self.min_evaluate_nodes, seed=self._seed)
        number = max(server_round, self.rounds_done)
        return self._evaluation.messages(grid, number, server_round, arrays, config, sampling)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """The clients' metrics, aggregated. They are reported, and decide nothing."""
        custom = self.evaluate_metrics_aggr_fn
        return self._evaluation.metrics(server_round, list(replies), self.weighted_by_key, custom)

    def summary(self) -> None:
        """Log the settings."""
        setup, wrapped = self._campaign.setup, self._rounds.wrapped
        log.info(
            "Defend: %s, on %d validation samples of %d classes; %s",
            *(type(self.defence).__name__, len(setup.labels), len(setup.classes), self._sampling()),
        )
        log.info("Every update has the same weight; %r weights only metrics", self.weighted_by_key)
        if wrapped:
            wrapped.strategy.summary()
        if wrapped and wrapped.private:
            log.warning(
                "The defence looks at updates before noise is added, so the strategy's privacy "
                "guarantee does not cover which updates pass"
            )

    def calibrated(self, arrays: ArrayRecord) -> ArrayRecord:
        """The model to ship, made from the latest global model. For a loop of your own."""
        return to_record(self._campaign.calibrated(to_weights(arrays)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the latest global model and all that the strategy has learnt to one file."""
        self._campaign.save(path)

    def load(self, path: str | os.PathLike[str]) -> ArrayRecord:
        """Continue from what `save` wrote. Returns the model to pass to `start`."""
        self._campaign.load(path)
        return to_record(self._campaign.latest)

    def play(self, grid: Grid, number: int, model: Weights, timeout: float) -> Decision:
        """One round alone, for a server that stores, calibrates and evaluates models itself."""
        self._campaign.rounds_done = number - 1
        decision, _ = self._rounds.play(grid, number, self._prepare(model), ConfigRecord(), timeout)
        self._campaign.rounds_done = number
        for client, verdict in decision.verdicts.items():
            if verdict.status == Status.MISSING:
                message = "Client %s is missing from round %d: %s"
                logging.getLogger("defend").warning(message, client, number, verdict.reason)
        return decision

    def _train(
        self,
        grid: Grid,
        server_round: int,
        arrays: ArrayRecord,
        config: ConfigRecord,
        timeout: float,
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """A round through the two methods that a subclass may override."""
        original = dict(config)

        def attempt(count: int) -> tuple[ArrayRecord | None, MetricRecord | None]:
            config.update(original)  # or a subclass would decay its rate again in each attempt
            self._attempt, self._request, self._shortage = count, None, None
            messages = list(self.configure_train(server_round, arrays, config, grid))
            request = self._request
            if messages != (request.messages if request else []):  # a subclass has changed them
                number, model = self._begin(server_round, arrays)
                sent = request.model if request else model
                request = self._rounds.address(grid, number, sent, messages) if messages else None
            self._request = request
            replies = self._rounds.ask(grid, request, timeout, count) if request else {}
            in_order = [replies[node] for node in sorted(replies)]
            outcome = self.aggregate_train(server_round, in_order)
            if self._shortage:
                raise self._shortage
            return outcome

        try:
            return with_attempts(attempt)
        finally:
            self._attempt = 0

    def _evaluate(
        self,
        grid: Grid,
        server_round: int,
        arrays: ArrayRecord,
        config: ConfigRecord,
        timeout: float,
    ) -> MetricRecord | None:
        messages = list(self.configure_evaluate(server_round, arrays, config, grid))
        replies = self._evaluation.ask(grid, max(server_round, self.rounds_done), messages, timeout)
        return self.aggregate_evaluate(server_round, replies)

    def _begin(self, server_round: int, arrays: ArrayRecord) -> tuple[int, Weights]:
        """The number and the model of the next round. Flower counts from 1 in each `start`."""
        model = self._prepare(to_weights(arrays))
        if self.calibrate:
            self._campaign.observe(model)
        return max(server_round, self.rounds_done + 1), model

    def _prepare(self, model: Weights) -> Weights:
        self._rounds.sampling = self._sampling()  # a subclass may have changed the attributes
        return self._campaign.prepare(model)

    def _sampling(self) -> Sampling:
        fraction = 0.0 if self.per_round else self.fraction_train
        at_least = self.per_round or max(self.min_train_nodes, self.min_replies)
        online = max(self.min_available_nodes, self.min_train_nodes)
        return Sampling(fraction, at_least, online, self.min_replies, self.wait, self._seed)

    def _train_metrics(self, accepted: list[Message]) -> MetricRecord | None:
        wrapped, custom = self._rounds.wrapped, self.train_metrics_aggr_fn
        if wrapped and wrapped.metrics is not None and not custom:
            return wrapped.metrics
        return aggregate_metrics(accepted, self.weighted_by_key, custom)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise SetupError(message)
