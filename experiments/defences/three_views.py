"""For the paper's Figure 3: no defence, but each round's updates are recorded in three planes."""

from dataclasses import replace

import numpy as np

from defend_strategy import neurons
from defend_strategy.defences.fedavg import FedAvg
from defend_strategy.weights import gram, trained


class ThreeViews(FedAvg):
    def decide(self, round_):
        changes = neurons.find_output_layer(round_.model, self.setup).changes(round_)
        # Any points with the same inner products have the same principal components.
        values, vectors = np.linalg.eigh(gram(round_.model, round_.updates, trained(round_.model)))
        points = {
            "whole model": vectors * np.sqrt(np.abs(values)),
            "output layer": changes.reshape(len(changes), -1),
            "two neurons": neurons.pair_changes(
                changes, neurons.top_two(neurons.magnitudes(changes))
            ),
        }
        views = {
            name: dict(zip(round_.clients, neurons.plane(rows), strict=True))
            for name, rows in points.items()
        }
        return replace(super().decide(round_), analysis={"views": views})
