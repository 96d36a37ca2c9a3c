"""The run folder. Its format is described in docs/run-folder.md."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import AcquireReturnProxy, FileLock, Timeout
from safetensors import SafetensorError, safe_open

from defend_common.errors import InputError
from defend_common.files import PARTIAL, copy_file, write_bytes, write_json
from defend_strategy.interface import Status
from defend_strategy.weights import Weights
from defend_wire.statements import File
from road_task.features import backbone_facts
from road_task.learner import weights_sha256
from road_task.settings import RECIPE_FIELDS, TrainingSettings
from server.checkpoint import Checkpoint, encode, read, to_bytes
from server.records import Event, Gate, RoundRecord
from server.settings import FORMER, MAY_CHANGE, RunSettings
from server.stored_weights import read_backbone, read_model

FORMAT = 1
CRL = "crl.pem"
"""In a run on real vehicles, the newest CRL. The gateway fetches it."""
RELEASE = "release.safetensors"
"""In a run on real vehicles, the final model with backbone and class names, as they get it."""
MODEL, BACKBONE = "model.safetensors", "backbone.safetensors"
START = "start.safetensors"
"""The earlier model that the run continues, as an exported file."""
EVENTS = "events.json"
_FIXED_AT_START = ("plan", "backbone_sha256")
_LOCK = ".lock"
_LOCK_SECONDS = 2  # lets a reader finish its look at the lock
S = TypeVar("S", bound=RunSettings)


class StoreError(InputError):
    """A run folder cannot be used as asked."""


class InUse(StoreError):
    """Another process writes to a run folder."""


class RunFolder:
    """Reads a live or finished run. The checkpoint decides which rounds count as finished."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / "run.json").is_file():
            raise StoreError(f"{path} is not a run folder: it has no run.json")
        self.run: dict[str, Any] = self._json(path / "run.json")
        if (found := self.run.get("format")) != FORMAT:
            raise StoreError(f"{path} has format {found}, and this release reads format {FORMAT}")

    @property
    def settings(self) -> dict[str, Any]:
        """The run's settings. One that the run predates has its value in `FORMER`."""
        settings, start = FORMER | self.run["settings"], self.path / START
        # The run keeps its own copy, since the file that `from` named may since have been replaced.
        return settings | {"weights": str(start)} if start.exists() else settings

    @property
    def training(self) -> TrainingSettings:
        """The settings that say what the model is."""
        names = TrainingSettings.model_fields.keys() & self.settings.keys()
        with self._reading(self.path / "run.json"):
            return TrainingSettings.model_validate({name: self.settings[name] for name in names})

    @property
    def classes(self) -> list[str]:
        return self.run["classes"]

    @property
    def backbone(self) -> Path | None:
        """The frozen weights under a head-trained model."""
        return self.path / BACKBONE if self.settings["train"] == "head" else None

    def finished_rounds(self) -> int:
        if not self._checkpoint.exists():
            return 0
        with self._reading(self._checkpoint), safe_open(self._checkpoint, "numpy") as file:
            return int(file.metadata()["round"])

    def round(self, number: int) -> dict[str, Any]:
        """The record of one round."""
        return self._json(self._round_file(number))

    def rounds(self) -> Iterator[dict[str, Any]]:
        """The records of the finished rounds, in order."""
        return map(self.round, range(1, self.finished_rounds() + 1))

    def record(self, number: int) -> RoundRecord:
        """One round, typed."""
        record = self.round(number)
        with self._reading(self._round_file(number)):
            return RoundRecord.model_validate(record)

    def records(self) -> Iterator[RoundRecord]:
        """The finished rounds, typed and in order."""
        return map(self.record, range(1, self.finished_rounds() + 1))

    def events(self) -> list[Event]:
        """What happened while the run stood finished, oldest first."""
        stored = self.stored_events()
        with self._reading(self.path / EVENTS):
            return list(map(Event.model_validate, stored))

    def stored_events(self) -> list[dict[str, Any]]:
        """The events as they were written, which is how the audit log holds them."""
        with self._reading(self.path / EVENTS):
            return (self._optional(EVENTS) or {"events": []})["events"]

    def gate(self) -> Gate | None:
        """The release gate's verdict, if the run is finished and went through the gate."""
        gate = (self.summary() or {}).get("gate")
        with self._reading(self.path / "summary.json"):
            return Gate.model_validate(gate) if gate else None

    def blacklist(self) -> frozenset[str]:
        """The vehicles that the defence excluded, and that have not been reinstated since."""
        if summary := self.summary():
            with self._reading(self.path / "summary.json"):
                done, excluded = summary["rounds"], set(summary["excluded"])
            return frozenset(excluded - self._reinstated().get(done, set()))
        excluded, reinstated = set(), self._reinstated()
        for record in self.records():
            excluded -= set(record.reinstated)
            excluded |= {c for c, v in record.verdicts.items() if v.status == Status.EXCLUDED}
            excluded |= set(record.excluded)
            excluded -= reinstated.get(record.round, set())
        return frozenset(excluded)

    def summary(self) -> dict[str, Any] | None:
        """The outcome, once all rounds are finished."""
        return self._optional("summary.json")

    def truth(self) -> dict[str, Any] | None:
        """Who attacked, and what. Only simulated and testbed runs have it."""
        return self._optional("truth.json")

    def checkpoint(self) -> Checkpoint | None:
        """The state after the last finished round."""
        if not self._checkpoint.exists():
            return None
        with self._reading(self._checkpoint):
            checkpoint = read(self._checkpoint)
        # Older checkpoints have no hash of their own, but the summary or the record may have one.
        summary, fleet = self.summary() or {}, self.round(checkpoint.round).get("fleet", {})
        ended = summary.get("model_sha256") if summary.get("rounds") == checkpoint.round else None
        for model, sha256 in (
            (checkpoint.model, fleet.get("model_sha256")),
            (checkpoint.finished, ended),
        ):
            if sha256 and sha256 != weights_sha256(model):
                raise StoreError(f"{self._checkpoint} is damaged: it is not the recorded model")
        return checkpoint

    def model(self) -> Weights:
        """The model to ship, as of the last finished round, checked against its hash."""
        if summary := self.summary():
            with self._reading(self.path / MODEL):
                return read_model(self.path / MODEL, summary["model_sha256"], summary["rounds"])
        if checkpoint := self.checkpoint():
            return checkpoint.finished
        raise StoreError(f"{self.path} has no model yet: no round has finished")

    def frozen(self) -> Weights:
        """The backbone of head training, checked against its hashes. Otherwise nothing."""
        if not self.backbone:
            return {}
        with self._reading(self.backbone):
            planned = self.run.get("plan", {}).get("backbone")
            if planned and File.of(self.backbone) != File.model_validate(planned):
                raise ValueError("it is not the file that the campaign's plan names")
            return read_backbone(self.backbone, self.run.get("backbone_sha256"))

    def weights(self) -> tuple[Weights, Weights]:
        """The `model` and the `frozen` weights, which together are the whole network."""
        return self.model(), self.frozen()

    def is_running(self) -> bool:
        """Whether a process is training in this folder."""
        try:
            with FileLock(self.path / _LOCK, blocking=False):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False

    @property
    def _checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    def _round_file(self, number: int) -> Path:
        return self.path / f"rounds/{number:06d}.json"

    def _reinstated(self) -> dict[int, set[str | None]]:
        reinstated = defaultdict(set)
        for event in self.events():
            if event.kind == "reinstatement":
                reinstated[event.round].add(event.tag)
        return reinstated

    def _optional(self, name: str) -> dict[str, Any] | None:
        return self._json(self.path / name) if (self.path / name).exists() else None

    def _json(self, path: Path) -> dict[str, Any]:
        with self._reading(path):
            if not isinstance(content := json.loads(path.read_bytes()), dict):
                raise ValueError("it holds no JSON object")
            return content

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except (ValueError, KeyError, TypeError, SafetensorError) as error:
            raise StoreError(f"{path} is damaged: {error}") from error


class RunStore(RunFolder):
    """Writes a run. Get one from `open_store`."""

    def keep_backbone(self, source: Path) -> None:
        """Copy the frozen weights in, or check the copy, so that the folder holds the model."""
        if not self.backbone:
            return
        if not self.backbone.exists():
            copy_file(source, self.backbone)
        self.frozen()
        if backbone_facts(source) != backbone_facts(self.backbone):
            raise StoreError(f"cannot resume {self.path}: its initial weights have changed")

    def commit(self, record: dict[str, Any], checkpoint: Checkpoint) -> None:
        """Store a finished round. A crash before the checkpoint is in place leaves it unplayed."""
        (self.path / "summary.json").unlink(missing_ok=True)
        (self.path / "rounds").mkdir(exist_ok=True)
        write_json(self._round_file(checkpoint.round), record, indent=None)
        write_bytes(self._checkpoint, encode(checkpoint))

    def finish(self, model: Weights, summary: dict[str, Any]) -> None:
        """Store the final model, and then the summary that marks the run as finished."""
        write_bytes(self.path / MODEL, to_bytes(model, round=str(summary["rounds"])))
        write_json(self.path / "summary.json", summary)

    def add_event(self, event: Event) -> None:
        """Store an event. `server.events.log_event` calls this, and then logs it."""
        stored = event.model_dump(mode="json", exclude_defaults=True)
        write_json(self.path / EVENTS, {"events": [*self.stored_events(), stored]})


def check_unused(path: Path, beside: frozenset[str] = frozenset()) -> None:
    """Refuse a folder that holds a run, or files other than those named in `beside`."""
    if (path / "run.json").exists():
        raise StoreError(f"{path} already holds a run; add --resume to continue it")
    names = {entry.name for entry in path.iterdir()} if path.exists() else set()
    if others := names - beside - {_LOCK, "run.json" + PARTIAL}:
        raise StoreError(f"{path} is not empty (it holds {min(others)}); choose a new folder")


@contextmanager
def open_store(
    path: Path,
    run: dict[str, Any],
    resume: bool,
    beside: frozenset[str] = frozenset(),
    defaults: dict[str, Any] | None = None,
) -> Iterator[RunStore]:
    """Start the run that `run` describes, or continue it, as the only writer.

    A stored run that lacks a setting is taken to have had its value in `defaults`.
    """
    if not (resume and (path / "run.json").exists()):
        check_unused(path, beside)
    path.mkdir(parents=True, exist_ok=True)
    with _lock(path):
        if resume and (path / "run.json").exists():
            _check_same(stored := RunFolder(path), run, defaults or {})
            if later := FORMER.keys() - stored.run["settings"].keys():
                kept = {name: v for name, v in run["settings"].items() if name not in later}
                run = run | {"settings": kept}
            run = run | {key: stored.run[key] for key in _FIXED_AT_START if key in stored.run}
        else:
            check_unused(path, beside)
        write_json(path / "run.json", {"format": FORMAT, **run})
        yield RunStore(path)


@contextmanager
def reopen_store(path: Path, wait: float = _LOCK_SECONDS) -> Iterator[RunStore]:
    """Add to an existing run, as the only writer."""
    store = RunStore(path)
    with _lock(path, wait):
        yield store


def _lock(path: Path, wait: float = _LOCK_SECONDS) -> AcquireReturnProxy:
    try:
        return FileLock(path / _LOCK).acquire(timeout=wait)
    except Timeout:
        raise InUse(f"another process is training in {path}") from None


def as_begun(settings: S, path: Path) -> S:
    """`settings` for continuing the run in `path`, which may predate some of them."""
    if not (path / "run.json").exists():
        return settings
    folder, fields = RunFolder(path), type(settings).model_fields
    stored, started = folder.settings, (path / START).exists()
    # These take their defaults from the release, the recipe or the model that the run continues.
    unset = {"codec", *(("model", "image_size", "train") if started else ())}
    if started or "recipe" not in folder.run["settings"]:
        unset |= set(RECIPE_FIELDS)
    kept = {name: stored[name] for name in unset - settings.model_fields_set}
    if started:
        kept["weights"] = stored["weights"]
    for name in FORMER.keys() - folder.run["settings"].keys():
        if getattr(settings, name) == fields[name].default:
            kept[name] = FORMER[name]
    return settings.model_copy(update=kept)


def _check_same(stored: RunFolder, run: dict[str, Any], defaults: dict[str, Any]) -> None:
    old, new = defaults | stored.settings, run["settings"]
    # The images are compared by content, so their folder may move.
    fixed = [name for name in new if name in old and name not in MAY_CHANGE | {"data"}]
    if changed := [f"{n} was {old[n]!r}, not {new[n]!r}" for n in fixed if old[n] != new[n]]:
        raise StoreError(f"cannot resume {stored.path} with other settings: {'; '.join(changed)}")
    if (stored.classes, stored.run["data_sha256"]) != (run["classes"], run["data_sha256"]):
        raise StoreError(f"cannot resume {stored.path}: its images or classes have changed")
    if new["rounds"] < (done := stored.finished_rounds()):
        raise StoreError(f"{stored.path} has finished {done} rounds, more than {new['rounds']}")
