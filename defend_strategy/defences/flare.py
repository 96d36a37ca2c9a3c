"""A reconstruction of FLARE (arXiv 2507.12568) from how the DEFEND paper describes it."""

from defend_strategy import neurons
from defend_strategy.clustering import majority_cluster
from defend_strategy.defences import aggregate_kept
from defend_strategy.interface import Decision, Defence, Round, Status, Verdict
from defend_strategy.weights import cosines


class Flare(Defence):
    """Flags HDBSCAN's outliers on the two most changed neurons. The fourth flag excludes."""

    reads_neurons = True

    def decide(self, round_: Round) -> Decision:
        changes = neurons.find_output_layer(round_.model, self.setup).changes(round_)
        points = neurons.pair_changes(changes, neurons.top_two(neurons.magnitudes(changes)))
        inside = majority_cluster(cosines(points @ points.T)).tolist()
        # FLARE counts flags. No client is rewarded, so the fourth strike takes a rating to zero.
        verdicts = {
            client: Verdict(Status.ACCEPTED, "in the majority cluster", self.ratings[client])
            if kept
            else self.rate(client, True, "outside the majority cluster")
            for client, kept in zip(round_.clients, inside, strict=True)
        }
        return Decision(aggregate_kept(round_, inside), verdicts)
