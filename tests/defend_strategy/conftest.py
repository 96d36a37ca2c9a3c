import numpy as np
import pytest

from defend_strategy.interface import Round, Setup


class World:
    """Classes that are clouds around their own centre, and a linear model to tell them apart."""

    def __init__(self, classes=4, seed=0, rate=0.1):
        self.classes, self.rng, self.rate = classes, np.random.default_rng(seed), rate
        self.centres = 0.6 * self.rng.normal(size=(classes, 24))
        self.labels = np.repeat(np.arange(classes), 40)
        self.inputs = self.draw(self.labels)
        self.model = {
            "fc.weight": np.zeros((classes, 24), np.float32),
            "fc.bias": np.zeros(classes, np.float32),
        }

    def draw(self, labels):
        return self.centres[labels] + self.rng.normal(size=(len(labels), 24))

    def logits(self, model, inputs=None):
        return (self.inputs if inputs is None else inputs) @ model["fc.weight"].T + model["fc.bias"]

    def train(self, model, inputs, labels):
        model = {name: array.copy() for name, array in model.items()}
        for _ in range(10):
            errors = np.exp((z := self.logits(model, inputs)) - z.max(axis=1, keepdims=True))
            errors = errors / errors.sum(axis=1, keepdims=True) - np.eye(self.classes)[labels]
            model["fc.weight"] -= self.rate * errors.T @ inputs / len(labels)
            model["fc.bias"] -= self.rate * errors.mean(axis=0)
        return model

    def setup(self, **changes):
        values = {
            "labels": self.labels,
            "logits": self.logits,
            "classes": tuple("abcdefghij"[: self.classes]),
            "features": lambda model: self.inputs,
            "train": lambda model, seed: self.train(model, self.inputs, self.labels),
        }
        return Setup(**values | changes)

    def fleet(self, clients):
        mixes = self.rng.dirichlet(np.full(self.classes, 2), clients)
        labels = [self.rng.choice(self.classes, 200, p=mix) for mix in mixes]
        return {f"c{at:02d}": (self.draw(own), own) for at, own in enumerate(labels)}

    def play(self, defence, fleet, numbers, model=None, attackers=(), flips=((1, 0),)):
        """Yields the decision of each round, in which every client that is not excluded trains."""
        model = model or self.model
        for number in numbers:
            clients = [name for name in fleet if name not in defence.ratings.blacklist]
            updates = []
            for name in clients:
                inputs, true = fleet[name]
                labels = true
                for source, target in flips if name in attackers else ():
                    labels = np.where(true == source, target, labels)
                updates.append(self.train(model, inputs, labels))
            decision = defence.decide(Round(number, model, clients, updates))
            model = decision.model
            yield decision


@pytest.fixture
def world():
    return World


@pytest.fixture
def round_of():
    """A round in which clients 0, 1, ... send the given output layers, from a zero model."""

    def make(layers, number=1):
        layers = np.array(layers, np.float32)
        updates = [{"fc.weight": layer} for layer in layers]
        clients = [str(at) for at in range(len(layers))]
        return Round(number, {"fc.weight": np.zeros_like(layers[0])}, clients, updates)

    return make
