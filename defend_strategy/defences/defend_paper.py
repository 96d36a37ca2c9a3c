"""Algorithm 1 of the DEFEND paper, for comparison."""

from defend_strategy import neurons, validation
from defend_strategy.clustering import denser_cluster, gmm_clusters
from defend_strategy.defences import aggregate_kept
from defend_strategy.interface import Decision, Defence, Round


class DefendPaper(Defence):
    """Strikes one of two clusters in every round, whether or not anybody attacks."""

    least_validation = 1
    reads_neurons = True

    def decide(self, round_: Round) -> Decision:
        setup = self.setup
        changes = neurons.find_output_layer(round_.model, setup).changes(round_)
        sizes = neurons.magnitudes(changes)
        pair = neurons.top_two(sizes)
        points = neurons.pair_changes(changes, pair)
        poisoned = denser_cluster(points, gmm_clusters(points, setup.seed))
        candidate = aggregate_kept(round_, ~poisoned)

        new = validation.confusion(setup.labels, setup.logits(candidate))
        pair = validation.orient(pair, setup.hazard, new)
        old = self.memory.arrays.get("confusion")
        rejected = old is not None and validation.got_worse(old, new, pair)
        # Line 24: even a rejected model's figures become the next baseline.
        self.memory.arrays["confusion"] = new

        where = f"cluster of changes to {setup.classes[pair[0]]} and {setup.classes[pair[1]]}"
        verdicts = {
            client: self.rate(client, bad, f"{'in' if bad else 'not in'} the denser {where}", **xy)
            for client, bad, xy in zip(
                round_.clients, poisoned.tolist(), neurons.plane(points), strict=True
            )
        }
        model = round_.model if rejected else candidate
        return Decision(model, verdicts, [pair], rejected, {"magnitudes": sizes.tolist()})
