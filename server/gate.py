"""The release gate's rule: is a new model worse than an earlier one, overall or on any class?"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from defend_common.spelling import plain
from road_task.scores import Difference
from server.records import Gate, Recall

ALPHA = 0.05
"""A loss counts if equally good models would show it less often than this."""
OVERALL_LIMIT, CLASS_LIMIT = 0.02, 0.10
"""Larger losses always count, so that a bad model cannot pass for want of images."""
Split = Literal["test", "validation"]


class Answers(NamedTuple):
    """The class that a model gives to each image, as a position in its own `classes`."""

    classes: Sequence[str]
    predicted: np.ndarray


def first_model(split: Split) -> Gate:
    """The verdict where there is nothing to compare with."""
    return Gate(ship=True, reason="There is no earlier model to compare it with.", images=split)


def judge(
    labels: np.ndarray, new: Answers, old: Answers, baseline: str, split: Split, strict: bool
) -> Gate:
    """Compare two models image by image. `labels` are positions in the new model's classes.

    Classes match by name. If `strict`, any loss counts, even one that chance could explain.
    """
    numbers = {plain(name): number for number, name in enumerate(new.classes)}
    renumbered = np.array([numbers.get(plain(name), -1) for name in old.classes])
    old_right, new_right = renumbered[old.predicted] == labels, new.predicted == labels

    def compare(chosen: np.ndarray, limit: float) -> Recall:
        change = Difference.of(old_right[chosen], new_right[chosen])
        return Recall(
            images=change.count,
            old=old_right[chosen].mean(),
            new=new_right[chosen].mean(),
            p_worse=change.p_worse,
            worse=change.p_worse < ALPHA or -change.change > (0 if strict else limit),
        )

    overall = compare(labels >= 0, OVERALL_LIMIT)
    classes = {name: compare(labels == at, CLASS_LIMIT) for at, name in enumerate(new.classes)}
    compared = [("accuracy", overall), *((f"recall of {n}", r) for n, r in classes.items())]
    faults = [f"{what} fell from {r.old:.1%} to {r.new:.1%}" for what, r in compared if r.worse]
    lost = [name for name in old.classes if plain(name) not in numbers]
    faults += [f"it lacks the class {name}" for name in lost]
    where = f"{baseline} on {len(labels)} {split} images"
    reason = (
        f"It is worse than {where}: {'; '.join(faults)}."
        if faults
        else f"It is no worse than {where}: accuracy {overall.new:.1%} against {overall.old:.1%}."
    )
    return Gate(
        ship=not faults,
        reason=reason,
        images=split,
        baseline=baseline,
        overall=overall,
        classes=classes,
        lost=lost,
    )
