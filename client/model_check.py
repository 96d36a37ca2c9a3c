"""A vehicle's check of a new model. It runs as a process of its own, since it needs torch."""

import sys
from pathlib import Path

import numpy as np

from client.assignment import Check
from defend_common.errors import InputError
from defend_common.processes import as_child
from defend_common.spelling import plain
from road_task.data.load import load_own
from road_task.model_file import Card, Forward, open_model
from road_task.scores import Difference, holm

MOST_PER_CLASS = 200
FEWEST_PER_CLASS = 10
"""To stand in for the server's gate, a vehicle needs this many images of every class."""
TOLERATED_LOSS = 0.05
"""After the gate, the accuracy that may be lost on one vehicle's images, which are not typical."""
_BATCH = 16


def objection(check: Check) -> str:
    """Why the vehicle should not use the new model, or nothing."""
    try:
        card, forward = new = open_model(check.new)
        noise = np.random.default_rng(0).integers(0, 256, (2, card.side, card.side, 3), np.uint8)
        if not np.isfinite(forward(noise)).all():
            return "its outputs are not finite"
    except (InputError, RuntimeError) as error:  # torch raises the latter
        return f"it does not run: {error}"
    try:
        current = open_model(check.current) if check.current else None
    except InputError:  # a model that does not run is worth less than one that does
        current = None
    if not current:
        return ""
    classes = [name for name in card.classes if plain(name) in map(plain, current[0].classes)]
    before, after = (_answers(*model, classes, check) for model in (current, new))
    return judge(before, after, check.gated)


def judge(before: dict[str, np.ndarray], after: dict[str, np.ndarray], gated: bool) -> str:
    """The objection, from whether each model is right on the vehicle's images of each class."""
    if not gated and min(map(len, after.values()), default=0) < FEWEST_PER_CLASS:
        return (
            "the server had no earlier release to compare it with, and this vehicle has too few "
            "labelled images to compare it with its own; `defend release` ships it by hand"
        )
    if not after:
        return ""
    differences = {f"of {name}": Difference.of(before[name], after[name]) for name in after}
    total = Difference.of(*(np.concatenate(list(each.values())) for each in (before, after)))
    differences = {"in all": total, **({} if gated else differences)}
    level, tolerated = (0.01, TOLERATED_LOSS) if gated else (0.05, 0)
    chances = holm([difference.p_worse for difference in differences.values()])
    for (which, difference), chance in zip(differences.items(), chances, strict=True):
        if chance < level and difference.change < -tolerated:
            return (
                f"it is {-100 * difference.change:.0f} points worse than the current model on "
                f"this vehicle's {difference.count} images {which}"
            )
    return ""


def _answers(
    card: Card, forward: Forward, classes: list[str], check: Check
) -> dict[str, np.ndarray]:
    """For each class, whether the model is right on each of the vehicle's images."""
    answers = {name: np.zeros(0, bool) for name in classes}
    if not (check.data and classes):
        return answers
    try:
        samples = load_own(check.data, card.side, classes, check.task).samples
    except InputError:  # the agent has said why
        return answers
    outputs = np.array([plain(name) for name in card.classes])
    for label, name in enumerate(classes):
        # Samples are in the order of their hashes, so the first are a random draw.
        chosen = np.flatnonzero(samples.labels == label)[:MOST_PER_CLASS]
        for start in range(0, len(chosen), _BATCH):
            logits = forward(samples.read(chosen[start : start + _BATCH]))
            answers[name] = np.append(answers[name], outputs[logits.argmax(axis=1)] == plain(name))
    return answers


if __name__ == "__main__":
    with as_child():
        Path(sys.argv[2]).write_text(objection(Check.model_validate_json(sys.argv[1])), "utf-8")
