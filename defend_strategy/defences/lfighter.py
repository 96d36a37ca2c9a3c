"""LFighter (Jebreel et al., 2024)."""

import numpy as np

from defend_strategy import neurons
from defend_strategy.clustering import denser_cluster, kmeans_clusters
from defend_strategy.defences import aggregate_kept
from defend_strategy.interface import Decision, Defence, Round, keep_or_drop


class LFighter(Defence):
    """Splits the changes to the two most changed neurons by k-means, and drops the denser half."""

    reads_neurons = True

    def decide(self, round_: Round) -> Decision:
        changes = neurons.find_output_layer(round_.model, self.setup).changes(round_)
        rows, biases = changes[..., :-1], changes[..., -1]
        pair = neurons.top_two(neurons.magnitudes(rows) + np.abs(biases).sum(axis=0))
        points = neurons.pair_changes(rows, pair)
        poisoned = denser_cluster(points, kmeans_clusters(points, self.setup.seed))
        kept = np.flatnonzero(~poisoned).tolist()
        why = "not in the denser cluster", "in the denser cluster"
        model = aggregate_kept(round_, ~poisoned)
        return Decision(model, keep_or_drop(round_.clients, kept, *why))
