"""What training needs of a data set. `defend data inspect` warns of the same things."""

from collections.abc import Sequence

import numpy as np

from road_task.errors import TaskError


def check_classes(classes: Sequence[str]) -> None:
    """Refuse data with a single class."""
    if len(classes) < 2:
        raise TaskError(
            f"Training needs at least two classes, but there is only {classes[0]!r}. "
            "If a CSV file holds the labels, pass that file."
        )


def check_every_class_in_every_split(
    classes: Sequence[str], labels: Sequence[np.ndarray], skipped: Sequence[str]
) -> None:
    """Refuse data whose training, validation or test `labels` lack a class."""
    for what, part in zip(("training", "validation", "test"), labels, strict=True):
        counts = np.bincount(part, minlength=len(classes))
        if absent := [name for name, count in zip(classes, counts, strict=True) if not count]:
            unread = f" Skipped files: {len(skipped)}, such as {skipped[0]}." if skipped else ""
            raise TaskError(
                f"There are no {what} images of {', '.join(absent)}. Each class needs its own "
                "training, validation and test images; copies of one image, and frames of one "
                f"minute, count as one. Add images, or choose classes with --classes.{unread}"
            )
