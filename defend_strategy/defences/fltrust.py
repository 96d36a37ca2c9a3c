"""FLTrust (Cao et al., 2021)."""

import numpy as np

from defend_strategy.interface import Decision, Defence, Round, Setup, SetupError, keep_or_drop
from defend_strategy.weights import cosines, gram, mean, step, trained


class FLTrust(Defence):
    """Trusts an update as far as it agrees with the server's own, and rescales it to that."""

    least_validation = 1

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.train is None:
            raise SetupError("fltrust needs `train`, a function that trains on the validation set")
        self._train = setup.train

    def decide(self, round_: Round) -> Decision:
        model, updates = round_.model, round_.updates
        names = trained(model, self.setup.statistics)
        own = self._train(model, self.setup.seed + round_.number)
        products = gram(model, [own, *updates], names)
        trust, lengths = np.maximum(cosines(products)[0, 1:], 0), np.sqrt(np.diag(products))
        kept = np.flatnonzero(trust).tolist()
        if kept:
            shares, trusted = trust[kept] / trust.sum(), [updates[at] for at in kept]
            moved = step(model, trusted, shares * lengths[0] / lengths[1:][kept])
            # BatchNorm statistics are measurements, which rescaling would falsify.
            model = mean(trusted, shares) | {name: moved[name] for name in names}
        why = "agrees with the server's own update", "points away from the server's own update"
        return Decision(model, keep_or_drop(round_.clients, kept, *why))
