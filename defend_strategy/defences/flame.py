"""FLAME (Nguyen et al., 2022)."""

import numpy as np

from defend_strategy.clustering import majority_cluster
from defend_strategy.interface import Decision, Defence, Round, keep_or_drop
from defend_strategy.weights import cosines, gram, step, trained

NOISE = 0.001


class Flame(Defence):
    """Admits the majority cluster, clips it to the median length, averages and adds noise."""

    def decide(self, round_: Round) -> Decision:
        names = trained(round_.model, self.setup.statistics)
        products = gram(round_.model, round_.updates, names)
        admitted = majority_cluster(cosines(products))
        lengths = np.sqrt(np.diag(products))
        bound = float(np.median(lengths))
        clipping = np.divide(bound, lengths, out=np.ones(len(lengths)), where=lengths > bound)
        model = step(round_.model, round_.updates, admitted * clipping / admitted.sum())
        rng = np.random.default_rng([self.setup.seed, round_.number])
        for name in names:
            model[name] += NOISE * bound * rng.standard_normal(model[name].shape, np.float32)
        kept = np.flatnonzero(admitted).tolist()
        why = "in the majority cluster", "outside the majority cluster"
        return Decision(model, keep_or_drop(round_.clients, kept, *why))
