"""A server's releases, across its campaigns: each model that vehicles were told to use."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from defend_common.errors import InputError
from defend_common.files import copy_file, write_json
from defend_wire.statements import File, Offer, Release
from server.store import RunFolder


class Entry(BaseModel):
    """One release."""

    release: Release
    campaign: str
    """The campaign that trained the model."""
    run: str
    """The name of that campaign's run folder."""
    previous: int | None = None
    """The position of the entry that a rollback of this one returns to."""


class _History(BaseModel):
    format: Literal[1] = 1
    entries: list[Entry] = []


class Releases:
    """A folder with history.json and the released files. Entries are only ever added."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder, folder / "history.json"

    def history(self) -> list[Entry]:
        """Every release, oldest first."""
        if not self._file.exists():
            return []
        try:
            return _History.model_validate_json(self._file.read_bytes()).entries
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise InputError(f"{self._file} is damaged, or a later format: {problem}") from None

    def current(self) -> Entry | None:
        """The release that vehicles are to use now."""
        return next(reversed(self.history()), None)

    def offer(self, run: Path) -> Offer:
        """What the server of the campaign in `run` tells vehicles."""
        folder = RunFolder(run)
        # The verdict is read first, because the release that it lets pass is stored before it.
        gate, current = folder.gate(), self.current()
        steps = [event.how for event in folder.events() if event.kind in ("hold", "release")]
        held = gate.reason if gate and not gate.ship and steps[-1:] != ["hand"] else ""
        return Offer(release=current.release if current else None, held=held)

    def path(self, file: File) -> Path:
        """Where a released file lies."""
        return self.folder / f"{file.sha256}.safetensors"

    def checked_path(self, entry: Entry) -> Path:
        """The file of a release, if it is still what was released."""
        path = self.path(entry.release.model)
        if not path.exists() or File.of(path) != entry.release.model:
            raise InputError(
                f"{path}, the released model of {entry.run}, is missing or damaged; restore it, "
                "or ship a run again with `defend release`"
            )
        return path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this from reading the current release until `add`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            yield

    def keep(self, source: Path) -> File:
        """Store a model, so that an entry can name it."""
        file = File.of(source)
        copy_file(source, self.path(file))
        return file

    def next_time(self) -> float:
        """Now, or just after the last release if the clock has been set back."""
        current = self.current()
        return max(time.time(), current.release.time + 1 if current else 0)

    def add(self, entry: Entry) -> None:
        """Make `entry` the current release."""
        history = _History(entries=[*self.history(), entry])
        write_json(self._file, history.model_dump(mode="json"))
