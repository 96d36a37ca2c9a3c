"""A small Flower app for the library's tests, which run on every supported Flower release."""

import importlib
import logging
from contextlib import suppress
from uuid import uuid4

import numpy as np
import pytest
from flwr.app import Error, Message, MetricRecord, RecordDict
from scipy.special import softmax

from defend_strategy import Defend
from defend_strategy.channel import to_record, to_weights


class Nodes:
    """A Grid whose nodes 100, 101, ... answer with `train(node, model, config)`, counted from 0.

    `train` returns a model, a model and metrics, or None to stay silent.
    """

    def __init__(self, count, train, keys=("arrays", "config")):
        with suppress(ImportError):  # newer releases make no Message outside a run
            identity = importlib.import_module("flwr.supercore.task_identity").TaskIdentity
            identity.run_id = identity.task_id = identity.node_id = 1
        self.count, self.train, self.keys = count, train, keys
        self.sent, self._replies = [], {}

    def get_node_ids(self):
        return list(range(100, 100 + self.count))

    def push_messages(self, messages):
        for message in messages:
            vars(message.metadata)["_message_id"] = name = uuid4().hex
            self._replies[name] = self._answer(message)
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, names):
        return [reply for name in names if (reply := self._replies.get(name))]

    def send_and_receive(self, messages, timeout=None):
        return self.pull_messages(self.push_messages(list(messages)))

    def _answer(self, message):
        node, config = message.metadata.dst_node_id - 100, dict(message.content[self.keys[1]])
        model, metrics = to_weights(message.content[self.keys[0]]), {"num-examples": 10, "loss": 1}
        if message.metadata.message_type == "evaluate":
            return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)
        self.sent.append((node, config))
        try:
            answer = self.train(node, model, config)
        except RuntimeError as error:
            return Message(Error(2, repr(error)), reply_to=message)
        if answer is None:
            return None
        model, metrics = answer if isinstance(answer, tuple) else (answer, metrics)
        content = {"arrays": to_record(model), "metrics": MetricRecord(metrics)}
        return Message(RecordDict(content), reply_to=message)


class App:
    """Softmax regression on three clouds, with 60 samples on each node."""

    def __init__(self):
        self.labels = np.arange(60) % 3
        self.inputs = self.samples(999)
        self.model = {"w": np.zeros((3, 8), np.float32), "b": np.zeros(3, np.float32)}

    def samples(self, node):
        return 2 * np.eye(8)[self.labels] + np.random.default_rng(node).normal(size=(60, 8))

    def logits(self, model):
        return self.inputs @ model["w"].T + model["b"]

    def train(self, node, model, config=None):
        inputs = self.samples(node)
        errors = softmax(inputs @ model["w"].T + model["b"], axis=1) - np.eye(3)[self.labels]
        steps = {"w": errors.T @ inputs / 120, "b": errors.mean(axis=0) / 2}
        return model | {name: (model[name] - step).astype("f") for name, step in steps.items()}

    def nodes(self, count=4, train=None, **options):
        return Nodes(count, train or self.train, **options)

    def defend(self, kind=Defend, **options):
        return kind(self.labels, self.logits, **{"defence": "fedavg", "wait": 0} | options)

    def run(self, strategy, nodes, rounds=3, model=None, **options):
        """The model that `start` returns."""
        result = strategy.start(nodes, to_record(model or self.model), rounds, **options)
        return to_weights(result.arrays)


@pytest.fixture
def app():
    return App()


@pytest.fixture
def logged(caplog):
    """Gives what has been written to Flower's log."""
    caplog.set_level(logging.INFO, "flwr")
    logging.getLogger("flwr").addHandler(caplog.handler)
    yield lambda: caplog.text
    logging.getLogger("flwr").removeHandler(caplog.handler)
