"""The run folder. Its format is described in docs/run-folder.md."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from defend_common.errors import InputError
from defend_strategy.weights import Weights
from server.checkpoint import Checkpoint, encode, read, to_bytes
from server.files import PARTIAL, replacing, write_bytes, write_json
from server.settings import FORMER, MAY_CHANGE, RunSettings

FORMAT = 1
CRL = "crl.pem"
"""In a run on real vehicles, the newest CRL. The gateway fetches it."""
RELEASE = "release.safetensors"
"""In a run on real vehicles, the final model with backbone and class names, as they get it."""
_LOCK = ".lock"
S = TypeVar("S", bound=RunSettings)


class StoreError(InputError):
    """A run folder cannot be used as asked."""


class RunFolder:
    """Reads a live or finished run. The checkpoint decides which rounds count as finished."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / "run.json").is_file():
            raise StoreError(f"{path} is not a run folder: it has no run.json")
        self.run: dict[str, Any] = self._json("run.json")
        if (found := self.run.get("format")) != FORMAT:
            raise StoreError(f"{path} has format {found}, and this release reads format {FORMAT}")

    @property
    def settings(self) -> dict[str, Any]:
        """The run's settings, with those that came after it at the values that it went by."""
        return FORMER | self.run["settings"]

    @property
    def classes(self) -> list[str]:
        return self.run["classes"]

    @property
    def backbone(self) -> Path | None:
        """The frozen weights under a head-trained model."""
        return self.path / "backbone.safetensors" if self.settings["train"] == "head" else None

    def finished_rounds(self) -> int:
        if not self._checkpoint.exists():
            return 0
        with self._reading(self._checkpoint), safe_open(self._checkpoint, "numpy") as file:
            return int(file.metadata()["round"])

    def round(self, number: int) -> dict[str, Any]:
        """The record of one round."""
        return self._json(f"rounds/{number:06d}.json")

    def rounds(self) -> Iterator[dict[str, Any]]:
        """The records of the finished rounds, in order."""
        return map(self.round, range(1, self.finished_rounds() + 1))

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
            return read(self._checkpoint)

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

    def _optional(self, name: str) -> dict[str, Any] | None:
        return self._json(name) if (self.path / name).exists() else None

    def _json(self, name: str) -> dict[str, Any]:
        with self._reading(self.path / name):
            return json.loads((self.path / name).read_bytes())

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, SafetensorError) as error:
            raise StoreError(f"{path} is damaged: {error}") from error


class RunStore(RunFolder):
    """Writes a run. Get one from `open_store`."""

    def keep_backbone(self, source: Path) -> None:
        """Copy the frozen weights in, so that the folder holds the whole model."""
        if self.backbone and not self.backbone.exists():
            with replacing(self.backbone) as partial:
                shutil.copyfile(source, partial)

    def commit(self, record: dict[str, Any], checkpoint: Checkpoint) -> None:
        """Store a finished round. A crash before the checkpoint is in place leaves it unplayed."""
        (self.path / "summary.json").unlink(missing_ok=True)
        (self.path / "rounds").mkdir(exist_ok=True)
        write_json(self.path / f"rounds/{checkpoint.round:06d}.json", record, indent=None)
        write_bytes(self._checkpoint, encode(checkpoint))

    def finish(self, model: Weights, summary: dict[str, Any]) -> None:
        """Store the final model, and then the summary that marks the run as finished."""
        write_bytes(self.path / "model.safetensors", to_bytes(model, round=str(summary["rounds"])))
        write_json(self.path / "summary.json", summary)


def check_unused(path: Path, beside: frozenset[str] = frozenset()) -> None:
    """Refuse a folder that holds a run, or files other than those named in `beside`."""
    if (path / "run.json").exists():
        raise StoreError(f"{path} already holds a run; add --resume to continue it")
    names = {entry.name for entry in path.iterdir()} if path.exists() else set()
    if others := names - beside - {_LOCK, "run.json" + PARTIAL}:
        raise StoreError(f"{path} is not empty (it holds {min(others)}); choose a new folder")


@contextmanager
def open_store(
    path: Path, run: dict[str, Any], resume: bool, beside: frozenset[str] = frozenset()
) -> Iterator[RunStore]:
    """Start the run that `run` describes, or continue it, as the only writer."""
    if not (resume and (path / "run.json").exists()):
        check_unused(path, beside)
    path.mkdir(parents=True, exist_ok=True)
    try:
        # The short wait lets a reader finish its look at the lock.
        lock = FileLock(path / _LOCK).acquire(timeout=2)
    except Timeout:
        raise StoreError(f"another process is training in {path}") from None
    with lock:
        if resume and (path / "run.json").exists():
            _check_same(stored := RunFolder(path), run)
            if later := FORMER.keys() - stored.run["settings"].keys():
                kept = {name: v for name, v in run["settings"].items() if name not in later}
                run = run | {"settings": kept}
        else:
            check_unused(path, beside)
        write_json(path / "run.json", {"format": FORMAT, **run})
        yield RunStore(path)


def as_begun(settings: S, path: Path) -> S:
    """`settings`, with each default that the run in `path` predates at its former value."""
    if not (path / "run.json").exists():
        return settings
    stored, fields = RunFolder(path).run["settings"], type(settings).model_fields
    former = {
        name: value
        for name, value in FORMER.items()
        if name not in stored and getattr(settings, name) == fields[name].default
    }
    return settings.model_copy(update=former)


def _check_same(stored: RunFolder, run: dict[str, Any]) -> None:
    old, new = stored.settings, run["settings"]
    # The images are compared by content, so their folder may move.
    fixed = [name for name in new if name in old and name not in MAY_CHANGE | {"data"}]
    if changed := [f"{n} was {old[n]!r}, not {new[n]!r}" for n in fixed if old[n] != new[n]]:
        raise StoreError(f"cannot resume {stored.path} with other settings: {'; '.join(changed)}")
    if (stored.classes, stored.run["data_sha256"]) != (run["classes"], run["data_sha256"]):
        raise StoreError(f"cannot resume {stored.path}: its images or classes have changed")
    if new["rounds"] < (done := stored.finished_rounds()):
        raise StoreError(f"{stored.path} has finished {done} rounds, more than {new['rounds']}")
