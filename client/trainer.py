"""A vehicle's training on its own images."""

import logging
from pathlib import Path

from client.assignment import Assignment
from defend_common.errors import InputError
from defend_wire.records import Instruction
from road_task.data.forget import forget_deleted
from road_task.data.load import load_own
from road_task.data.samples import Samples
from road_task.learner import Weights, cores, make_learner
from road_task.settings import TrainingSettings

_BEFORE_RECIPES = {"recipe": "paper", "precision": "float32"}
"""What a plan means that names neither, from a campaign that began before these settings."""
log = logging.getLogger("defend")


class Trainer:
    """The participant of a real vehicle. Each turn uses the images that are there at that time."""

    name = ""  # the server knows it by its link tag alone

    def __init__(self, assignment: Assignment, data: Path, device: str) -> None:
        self._plan, self._data = assignment.plan, data
        # All weights come through the gateway, so the server can name no file and no download.
        values = {**_BEFORE_RECIPES, **self._plan.training, "weights": "random", "device": device}
        self._settings = TrainingSettings(**values)
        classes = len(self._plan.classes)
        self._learner = make_learner(self._settings, classes, assignment.backbone, cores())
        self._counts: tuple[int, int] | None = None
        self._samples()  # fills the cache before the vehicle goes online

    def train(self, instruction: Instruction, model: Weights) -> Weights | None:
        samples = self._samples()
        return self._learner.train(model, samples, instruction.seed) if samples else None

    def _samples(self) -> Samples | None:
        """They are not kept, since an open cache file would keep deleted pixels on the disk."""
        try:
            forget_deleted(self._data)
            images = load_own(self._data, self._settings.side, self._plan.classes, self._plan.task)
        except InputError as error:  # such as a label file that is being written
            log.warning("Cannot read the images: %s", error)
            return None
        count, skipped = len(images.samples), images.skipped
        if self._counts != (count, len(skipped)):
            self._counts = (count, len(skipped))
            log.info("Training %s on %d images", self._settings.model, count)
            if skipped:
                log.warning("Skipped %d unreadable files, such as %r", len(skipped), skipped[0])
        return self._learner.prepare(images.samples) if count else None
