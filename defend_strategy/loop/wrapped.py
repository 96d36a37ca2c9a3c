"""A user's own Flower strategy, which configures rounds and aggregates the updates that pass."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvgM, Strategy

from defend_strategy.channel import WEIGHT, to_record, to_weights
from defend_strategy.interface import State
from defend_strategy.loop.layout import Layout
from defend_strategy.loop.metrics import uniform_metrics
from defend_strategy.weights import Weights, lengths, mean, real, trained

_MOMENTS = ("m_t", "v_t", "momentum_vector")
"""What FedAdam, FedYogi, FedAdagrad and FedAvgM remember, as dicts or lists of arrays."""
log = logging.getLogger("flwr")


class Wrapped:
    """Shows a strategy only sound replies of equal weight, without the model's constants.

    A server optimiser would drive variances below zero, so statistics are averaged here. Under
    differential privacy they are taken from the strategy, since they too need its noise.
    """

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy
        self._chain = [strategy]
        while isinstance(inner := getattr(self._chain[-1], "strategy", None), Strategy):
            self._chain.append(inner)
        self.private = any(hasattr(each, "noise_multiplier") for each in self._chain)
        self.weight_key: str = getattr(self._chain[-1], "weighted_by_key", WEIGHT)
        self.metrics: MetricRecord | None = None
        """What the strategy made of the metrics of the latest round."""
        self.pending = False
        """Whether a round has been configured and not aggregated."""
        self._messages: dict[int, Message] = {}
        self._number, self._layout, self._model = 0, Layout(), Weights()
        self._names: list[str] = []
        """The arrays that the strategy sees."""

    def configure(
        self, number: int, model: Weights, layout: Layout, config: ConfigRecord, grid: Grid
    ) -> dict[int, Message]:
        """The strategy's training messages, by node."""
        if self.pending and self.private and self._messages:
            # A privacy accountant refuses to configure a round anew before it has seen it fail.
            first = next(iter(self._messages.values()))
            failure = Message(Error(0, "no update passed"), reply_to=first)
            self.strategy.aggregate_train(self._number, [failure])
        for each in self._chain:
            if isinstance(each, FedAvgM):
                each.current_arrays = None  # or it goes on from a model that was rolled back
        self._number, self._layout = number, layout
        self._model = variable = layout.without_constants(model)
        self._names = real(variable) if self.private else list(variable)  # noise needs floats
        arrays = to_record({name: model[name] for name in self._names})
        messages = list(self.strategy.configure_train(number, arrays, config, grid))
        whole = to_record(model)
        for content in (message.content for message in messages):
            for key, record in list(content.array_records.items()):
                if record.keys() == arrays.keys():
                    content[key] = ArrayRecord({**whole, **record})
        self._messages = {message.metadata.dst_node_id: message for message in messages}
        self.metrics, self.pending = None, True
        return self._messages

    def aggregate(self, updates: Mapping[int, Weights], replies: Mapping[int, Message]) -> Weights:
        """The strategy's next model, from the updates that pass, by node."""
        model, self.pending = self._model, False
        if not updates:
            return model
        arrays, self.metrics = self.strategy.aggregate_train(
            self._number, self._replies(updates, [replies[node].content for node in updates])
        )
        result = to_weights(arrays) if arrays else {}
        names = self._names if self.private else trained(model, self._layout.statistics)
        result = {name: result[name].astype(model[name].dtype) for name in names if name in result}
        if not result or not all(np.isfinite(array).all() for array in result.values()):
            log.warning("The wrapped strategy gave no usable model, so the previous one is kept")
            return model
        for name in self._layout.variances & result.keys():
            result[name] = np.maximum(result[name], 0)
        if self.private:
            return model | result
        rest = model.keys() - result.keys()
        return model | mean([{n: update[n] for n in rest} for update in updates.values()]) | result

    def state(self) -> State:
        """The moments and the clipping norm of Flower's own strategies."""
        state = State()
        for at, each in enumerate(self._chain):
            if hasattr(each, "target_clipped_quantile"):
                state.values[f"{at}/clipping_norm"] = vars(each)["clipping_norm"]
            for name in _MOMENTS:
                if moment := getattr(each, name, None):
                    named = moment if isinstance(moment, dict) else dict(enumerate(moment))
                    state.values[f"{at}/{name}"] = list(named)
                    state.arrays.update({f"{at}/{name}/{k}": a for k, a in named.items()})
        return state

    def restore(self, state: State) -> None:
        """Continue from `state`."""
        for path, value in state.values.items():
            at, name = path.split("/")
            if name in _MOMENTS:
                named = {key: state.arrays[f"{path}/{key}"] for key in value}
                value = named if isinstance(value[0], str) else list(named.values())
            setattr(self._chain[int(at)], name, value)

    def _replies(self, updates: Mapping[int, Weights], contents: list[RecordDict]) -> list[Message]:
        sent = dict(updates)
        if self.private:
            # The noise is scaled for the whole cohort, so a node that is left out must count as
            # one that changed nothing. Otherwise each of the others would weigh more.
            sent |= {node: self._model for node in self._messages if node not in sent}
        arrays_key = _most_common(c.array_records for c in contents) or "arrays"
        metrics_key = _most_common(c.metric_records for c in contents) or "metrics"
        metrics, replies = uniform_metrics(contents, len(sent)), []
        for at, (node, update) in enumerate(sent.items()):
            metrics[at][self.weight_key] = 1  # a node can lie about its number of samples
            content = RecordDict(dict(contents[at].config_records) if at < len(contents) else {})
            content[arrays_key], content[metrics_key] = to_record(self._part(update)), metrics[at]
            asked = self._messages.get(node) or next(iter(self._messages.values()))
            replies.append(Message(content, reply_to=asked))
        return replies

    def _part(self, update: Weights) -> Weights:
        part = {name: update[name] for name in self._names}
        if self.private and lengths(self._model, [update], self._names)[0] < 1e-12:
            # Flower's clipping divides by the length of the change, so one value moves a little.
            name = max(part, key=lambda name: part[name].size)
            array = part[name] = part[name].copy()
            array.flat[0] += max(1, abs(array.flat[0])) * np.finfo(array.dtype).eps
        return part


def _most_common(groups: Iterable[Iterable[str]]) -> str | None:
    counts = Counter(key for group in groups for key in group)
    return max(counts, key=counts.__getitem__, default=None)
