"""The part of a run that judges its final model, and ships or holds it."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from defend_strategy.loop.strategy import Defend
from road_task.data.samples import Samples
from road_task.learner import logits
from road_task.model_file import open_model, read_weights
from server.checkpoint import Checkpoint
from server.events import log_event
from server.gate import Answers, Split, first_model, judge
from server.job import Job, Part
from server.records import Event, Gate
from server.releases import Releases
from server.shipping import exported, ship
from server.store import START, RunStore

log = logging.getLogger("defend")
_BATCH = 32


class ReleaseGate(Part):
    """Compares with the last release or, if there is none, with the model that `from` named.

    `images` gives the same images, in the same order, at any size. A simulation has no `releases`,
    and only records the verdict.
    """

    def __init__(
        self, job: Job, images: Callable[[int], Samples], split: Split, releases: Releases | None
    ) -> None:
        self._job, self._images, self._split, self._releases = job, images, split, releases

    def started(self, store: RunStore, strategy: Defend) -> None:
        # A damaged baseline is named now, and not after weeks of training.
        if self._releases and (current := self._releases.current()):
            self._releases.checked_path(current)
        elif (store.path / START).exists():
            read_weights(store.path / START)

    def outcome(self, store: RunStore, strategy: Defend, last: Checkpoint) -> dict[str, Any]:
        if summary := store.summary():  # a restart must not undo a later release or a rollback
            return {"gate": summary.get("gate")}
        if self._releases:
            gate = self._ship_or_hold(store, self._releases, last)
        else:
            job, images = self._job, self._images(self._job.settings.side)
            outputs = logits(job.learner, last.finished, job.learner.prepare(images))
            gate = self._judge_against_start(store, Answers(job.classes, outputs.argmax(axis=1)))
        return {"gate": gate.model_dump(mode="json")}

    def _ship_or_hold(self, store: RunStore, releases: Releases, last: Checkpoint) -> Gate:
        with exported(store, last.finished) as model, releases.locked():
            if current := releases.current():
                baseline, name = current.release.model.sha256, f"the last release ({current.run})"
                gate = self._judge(self._answers(model), releases.checked_path(current), name)
            elif (store.path / START).exists():
                baseline, gate = None, self._judge_against_start(store, self._answers(model))
            else:
                baseline, gate = None, first_model(self._split)
            if gate.ship:
                ship(store, releases, model, gate.reason, gate, baseline)
                log.info("The model is released. %s", gate.reason)
            else:
                facts = {"round": last.round, "time": time.time(), "reason": gate.reason}
                log_event(store, Event(kind="hold", gate=gate, **facts))
                log.warning(
                    "The model is HELD, and vehicles keep theirs. %s To ship it anyway: "
                    "defend release %s",
                    *(gate.reason, store.path),
                )
        return gate

    def _judge_against_start(self, store: RunStore, new: Answers) -> Gate:
        return self._judge(new, store.path / START, "the model that it started from")

    def _judge(self, new: Answers, baseline: Path, name: str) -> Gate:
        settings = self._job.settings
        labels = self._images(settings.side).labels
        return judge(labels, new, self._answers(baseline), name, self._split, settings.strict_gate)

    def _answers(self, model: Path) -> Answers:
        card, forward = open_model(model)
        images = self._images(card.side)
        batches = (images.read(slice(at, at + _BATCH)) for at in range(0, len(images), _BATCH))
        return Answers(card.classes, np.concatenate([forward(b).argmax(axis=1) for b in batches]))
