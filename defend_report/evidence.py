"""What the figures in a verdict's evidence mean."""

from defend_report.history import History

MEANINGS = {
    "score": "how much this update looks like the relabelling; about 0 is ordinary",
    "standing": "the vehicle's mean score over its last few rounds",
    "fence": "the score beyond which a vehicle was struck in that round",
    "pull": "how far the update moves the source class towards the target",
    "lost separation": "how much harder the update makes it to tell the two classes apart",
    "misplaced gain": "how much more the target class gains on source images than on its own",
    "implied labels": "how well false labels would explain the update",
    "neurons": "how much of the source class went into the target's output neuron",
}


def glossary(run: History) -> dict[str, str]:
    """The meaning of each figure that the default defence recorded in this run."""
    if run.defence != "defend":
        return {}
    used = {key for r in run.records for verdict in r.verdicts.values() for key in verdict.evidence}
    spelled = {key.replace("_", " ") for key in used}
    return {name: meaning for name, meaning in MEANINGS.items() if name in spelled}
