"""No defence: the mean of all updates."""

from defend_strategy.defences import aggregate_kept
from defend_strategy.interface import Decision, Defence, Round, keep_or_drop


class FedAvg(Defence):
    """Equation 2, with equal weights, since a client can lie about its number of samples."""

    def decide(self, round_: Round) -> Decision:
        everyone = range(len(round_.clients))
        model = aggregate_kept(round_, [True] * len(everyone))
        return Decision(model, keep_or_drop(round_.clients, everyone, "averaged unexamined"))
