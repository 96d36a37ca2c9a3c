"""What the figures in a verdict's evidence mean."""

from defend_report.history import History

_MEANINGS = {
    "source": "the number of the class whose images seem mislabelled, counted from 0",
    "target": "the number of the class that they seem to be labelled as",
    "erased": "the share that the update erased of what tells those two classes apart",
    "shift": "how far it moved the boundary between them into the source class",
    "neurons": "how much the relabelling shows in the two classes' output neurons",
    "blurred": "like erased, but allowing for how widely each class's images scatter",
    "score": "how much the update looks like a relabelling, from all signals; about 0 is ordinary",
    "mean score": "the vehicle's mean score over its recent rounds",
    "suspicion": "the gravest of these figures, which decides whether an update is left out",
    "drop threshold": "the suspicion above which an update was left out in that round",
    "strike threshold": "what both scores had to exceed for a strike",
    "gain elsewhere": "how much more it helps on darker, brighter or blurred images; a clear gain "
    "points to another kind of camera, and rules out a strike",
    # Stored runs may have these.
    "standing": "the vehicle's mean score over its last few rounds",
    "fence": "the score beyond which a vehicle was struck in that round",
    "pull": "how far the update moves the source class towards the target",
    "lost separation": "how much harder the update makes it to tell the two classes apart",
    "misplaced gain": "how much more the target class gains on source images than on its own",
    "implied labels": "how well false labels would explain the update",
}


def glossary(run: History) -> dict[str, str]:
    """The meaning of each figure that the default defence recorded in this run."""
    if run.defence != "defend":
        return {}
    used = {key for r in run.records for verdict in r.verdicts.values() for key in verdict.evidence}
    spelled = {key.replace("_", " ") for key in used}
    return {name: meaning for name, meaning in _MEANINGS.items() if name in spelled}
