"""What a training run consists of. A deployment and the testbed each add a part to it."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from defend_common.errors import InputError
from defend_strategy.calibration import Calibration
from defend_strategy.channel import Channel
from defend_strategy.interface import Decision, Defence, Setup, State
from defend_strategy.loop.strategy import Defend
from defend_strategy.validation import confusion
from defend_strategy.weights import Weights
from road_task.data.names import class_number
from road_task.data.samples import Samples
from road_task.learner import OUTPUT_LAYER, Learner, logits
from server.checkpoint import Checkpoint
from server.records import Figures
from server.settings import RunSettings, split_cost
from server.store import RunStore, open_store
from server.stored_weights import backbone_fingerprint
from server.validation_set import ValidationSet
from server.warm_start import warm_start

MOST_PROBES = 8
"""Updates that are tried out at once. Each takes two copies of the model."""
ROUND_TIMEOUT = 3600
HEAD_START = 20
"""In calibration's average, the model that a run continues counts as this many rounds."""


class Part:
    """Adds to a run's files. The methods are in the order in which they are called."""

    def description(self) -> dict[str, Any]:
        """Entries for run.json."""
        return {}

    def started(self, store: RunStore, strategy: Defend) -> None:
        """Called before the first round that this process plays."""

    def measure(self, decision: Decision, finished: Weights) -> dict[str, Any]:
        """Entries for the round's record. `finished` is the model that would be shipped."""
        return {}

    def committed(self, store: RunStore, record: dict[str, Any]) -> None:
        """Called when a round is safely stored."""

    def outcome(self, store: RunStore, strategy: Defend, last: Checkpoint) -> dict[str, Any]:
        """Entries for summary.json."""
        return {}


@dataclass
class Job:
    """A run, as the ServerApp needs it."""

    out: Path
    resume: bool
    settings: RunSettings
    classes: tuple[str, ...]
    hazard: tuple[int, ...] | None
    learner: Learner
    validation_images: Samples
    channel: Channel
    defence: str | Callable[[Setup], Defence]
    parts: list[Part] = field(default_factory=list)
    first_online: int = 2
    """The clients that must be online before the first round."""
    default_timeout: float = ROUND_TIMEOUT
    beside: frozenset[str] = frozenset()
    """What the run folder may hold before the run begins."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Entries for run.json."""

    def __post_init__(self) -> None:
        self.costs = costs_of(self.settings.cost, self.classes)
        self.validation = ValidationSet(self.learner, self.validation_images)

    @property
    def timeout(self) -> float:
        """Seconds that a round waits for replies."""
        return self.settings.round_timeout or self.default_timeout

    def strategy(self) -> Defend:
        """The Strategy, which sees the validation images and no others."""
        settings, learner, validation = self.settings, self.learner, self.validation
        return Defend(
            validation.samples.labels,
            validation.logits,
            defence=self.defence,
            classes=self.classes,
            output_layer=OUTPUT_LAYER,
            hazard=self.hazard,
            features=validation.features,
            train=lambda model, seed: learner.train(model, validation.samples, seed),
            views=validation.views(),
            per_round=settings.per_round,
            min_available_nodes=self.first_online,
            min_train_nodes=min(2, settings.per_round, self.first_online),
            wait=settings.wait,
            seed=settings.seed,
            workers=min(learner.workers, MOST_PROBES),
            channel=self.channel,
        )

    def calibration(self, setup: Setup) -> Calibration | None:
        """What finishes the model, unless it is shipped as trained."""
        return Calibration(setup, self.costs) if self.settings.calibrates else None

    @contextmanager
    def open_store(self) -> Iterator[RunStore]:
        """The run folder, new or continued."""
        settings = self.settings
        run = {
            "settings": settings.model_dump(mode="json") | {"calibrate": settings.calibrates},
            "classes": list(self.classes),
            "hazard": self.hazard,
            "data_sha256": samples_sha256([self.validation.samples]),
            "synthetic": False,
            "hardware": self.learner.hardware._asdict(),
            **self.notes,
        }
        if self.learner.backbone and not (self.out / "run.json").exists():
            run["backbone_sha256"] = backbone_fingerprint(self.learner.backbone)
        for part in self.parts:
            run |= part.description()
        defaults = type(settings).model_construct().model_dump(mode="json")
        with open_store(self.out, run, self.resume, self.beside, defaults) as store:
            if self.learner.backbone:
                store.keep_backbone(self.learner.backbone)
            yield store

    def first_checkpoint(self, store: RunStore, calibration: Calibration | None) -> Checkpoint:
        """The state before the first round."""
        model = self.learner.initial(self.settings.seed, self.validation.samples)
        if self.settings.from_:
            model = warm_start(store, self.settings, model)
            # The earlier model is itself the result of many rounds, and one round must not undo it.
            if calibration:
                for _ in range(HEAD_START):
                    calibration.observe(model)
        return Checkpoint(0, model, State(), calibration.state() if calibration else State())

    def figures(
        self, model: Weights, samples: Samples, pairs: Sequence[tuple[int, int]]
    ) -> dict[str, Any]:
        """The figures of a model on prepared samples."""
        matrix = confusion(samples.labels, logits(self.learner, model, samples))
        return Figures(confusion=matrix.tolist()).report(list(pairs))


def costs_of(texts: Sequence[str], classes: Sequence[str]) -> dict[tuple[int, int], float]:
    """The cost of each named error, by the numbers of its true and its predicted class."""
    costs = {}
    for true, predicted, cost in map(split_cost, texts):
        pair = class_number(true, classes), class_number(predicted, classes)
        if pair[0] == pair[1] or pair in costs:
            raise InputError(
                f"cost {true}:{predicted}: name two different classes, and each error once"
            )
        costs[pair] = cost
    return costs


def samples_sha256(splits: Sequence[Samples]) -> str:
    """A hash of the images and labels of some splits."""
    digest = hashlib.sha256()
    for samples in splits:
        digest.update(samples.digests.tobytes() + samples.labels.astype("<i8").tobytes())
    return digest.hexdigest()
