"""What a training run consists of. The testbed extends it with what only it can know."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from defend_strategy.channel import Channel
from defend_strategy.interface import Decision, Defence, Setup
from defend_strategy.loop.strategy import Defend
from defend_strategy.validation import confusion, srec_asr
from defend_strategy.weights import Weights
from road_task.data.samples import Samples
from road_task.learner import OUTPUT_LAYER, Learner, logits
from server.channel import VehicleChannel
from server.settings import RunSettings
from server.store import RunStore, open_store

MOST_PROBES = 8
"""Updates that are tried out at once. Each takes two copies of the model."""


@dataclass
class Job:
    """A run, as the ServerApp needs it. Its methods are in the order in which they are called."""

    out: Path
    resume: bool
    settings: RunSettings
    classes: tuple[str, ...]
    hazard: tuple[int, ...] | None
    learner: Learner
    validation: Samples
    """Prepared by the learner."""
    first_online: int = 2
    """The clients that must be online before the first round."""
    beside: ClassVar[frozenset[str]] = frozenset()
    """What the run folder may hold before the run begins."""

    def defence(self) -> str | Callable[[Setup], Defence]:
        return self.settings.defense

    def channel(self) -> Channel:
        return VehicleChannel(self.settings, self.classes)

    def strategy(self) -> Defend:
        """The Strategy, which sees the validation images and no others."""
        settings, learner, validation = self.settings, self.learner, self.validation
        return Defend(
            validation.labels,
            lambda model: logits(learner, model, validation),
            defence=self.defence(),
            classes=self.classes,
            output_layer=OUTPUT_LAYER,
            hazard=self.hazard,
            features=lambda model: learner.features(model, validation),
            train=lambda model, seed: learner.train(model, validation, seed),
            per_round=settings.per_round,
            min_available_nodes=self.first_online,
            min_train_nodes=min(2, settings.per_round, self.first_online),
            wait=settings.wait,
            seed=settings.seed,
            workers=min(learner.workers, MOST_PROBES),
            channel=self.channel(),
        )

    def description(self) -> dict[str, Any]:
        """The content of run.json."""
        return {
            "settings": self.settings.model_dump(mode="json"),
            "classes": list(self.classes),
            "hazard": self.hazard,
            "data_sha256": samples_sha256([self.validation]),
            "synthetic": False,
        }

    @contextmanager
    def open_store(self) -> Iterator[RunStore]:
        with open_store(self.out, self.description(), self.resume, self.beside) as store:
            if self.learner.backbone:
                store.keep_backbone(self.learner.backbone)
            yield store

    def initial_model(self) -> Weights:
        return self.learner.initial(self.settings.seed)

    def started(self, store: RunStore, strategy: Defend) -> None:
        """Called before the first round that this process plays."""

    @property
    def timeout(self) -> float:
        """Seconds that a round waits for replies."""
        return self.settings.round_timeout or 3600

    def measure(self, decision: Decision) -> dict[str, Any]:
        """Figures of the new model, for the round's record."""
        return {"validation": self.figures(decision.model, self.validation, decision.pairs)}

    def committed(self, store: RunStore, strategy: Defend, record: dict[str, Any]) -> None:
        """Called when a round is safely stored."""

    def outcome(self, store: RunStore, strategy: Defend) -> dict[str, Any]:
        """Entries for summary.json."""
        return {"validation": store.round(self.settings.rounds)["validation"]}

    def figures(
        self, model: Weights, samples: Samples, pairs: Sequence[tuple[int, int]]
    ) -> dict[str, Any]:
        """GAcc, the confusion matrix, and SRec and ASR as means over `pairs`, if there are any."""
        matrix = confusion(samples.labels, logits(self.learner, model, samples))
        rates = np.array([srec_asr(matrix, pair) for pair in pairs], float)
        srec, asr = rates.mean(axis=0).tolist() if pairs else (None, None)
        gacc = float(matrix.trace() / matrix.sum())
        return {"gacc": gacc, "srec": srec, "asr": asr, "confusion": matrix.tolist()}


def samples_sha256(splits: Sequence[Samples]) -> str:
    """A hash of the images and labels of some splits."""
    digest = hashlib.sha256()
    for samples in splits:
        digest.update(samples.digests.tobytes() + samples.labels.astype("<i8").tobytes())
    return digest.hexdigest()
