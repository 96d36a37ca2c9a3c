"""The model that a vehicle uses, the one before it, and the way from one to the next."""

import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from client.assignment import Check
from client.signature import MODEL, PREVIOUS, Signature, find_signature, signature_path
from defend_common.errors import InputError
from defend_common.files import copy_file, write_bytes
from defend_wire.statements import File, Release
from pki.holder import ROOT
from pki.trust import Trust

DAMAGED, CANDIDATE = "damaged.safetensors", ".candidate.safetensors"
log = logging.getLogger("defend")


class Installed:
    """A folder in which `MODEL` is, at every moment, a whole file that `predict` accepts."""

    def __init__(self, folder: Path, trust: Trust) -> None:
        self._trust = trust
        self.model, self.previous = folder / MODEL, folder / PREVIOUS
        self.candidate = folder / CANDIDATE
        """Where a new model lies until it is accepted."""
        self._declined: Release | None = None

    def wants(self, release: Release) -> bool:
        """Whether a release is newer than the one in use, and not declined since the start."""
        if release == self._declined and self.model.exists():
            return False
        if not (current := self._signature(self.model)):
            return True
        return release != current.release and release.time >= current.release.time

    def repair(self) -> None:
        """Put the previous model in the place of one that no longer has its signed hash."""
        if not self.model.exists() or not signature_path(self.model).exists():
            return
        try:
            find_signature(self.model, self._trust)
        except InputError as error:
            log.error("%s. It is now %s", error, DAMAGED)
            self.model.replace(self.model.with_name(DAMAGED))
            if previous := self._signature(self.previous):
                self._write(self.model, self.previous.read_bytes(), previous.text)
                log.warning("Went back to the previous model")

    async def take(
        self,
        release: Release,
        signature: bytes,
        fetch: Callable[[Path], Awaitable[None]],
        check: Callable[[Check], Awaitable[str]],
    ) -> str:
        """Use a release's model, or return the objection to it.

        `fetch` puts the release's file at a path, and `check` gives a `Check`'s objection.
        """
        self.model.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(self.model.with_name(ROOT), self._trust.pem.encode())
        current = File.of(self.model) if self.model.exists() else None
        if current == release.model:
            write_bytes(signature_path(self.model), signature)
            return ""
        if goes_back := self.previous.exists() and File.of(self.previous) == release.model:
            copy_file(self.previous, self.candidate)
        else:
            await fetch(self.candidate)
        # The signature will do if there is no model to lose, or for an ordered way back.
        objection = ""
        if current and not (goes_back and release.how != "gate"):
            objection = await check(self._check_of(release, current))
        if objection:
            self._declined = release  # the file stays, for another check after the next start
        else:
            self._swap(signature)
            self.candidate.unlink()
        return objection

    def _check_of(self, release: Release, current: File) -> Check:
        # A file that the owner put here is no release, so the gate may never have seen it.
        is_release = self._signature(self.model) is not None
        gated = release.baseline is not None and (is_release or release.baseline == current.sha256)
        # A person who releases by hand or rolls back overrules every comparison.
        compared = self.model if release.how == "gate" else None
        return Check(new=self.candidate, current=compared, gated=gated)

    def _swap(self, signature: bytes) -> None:
        if self.model.exists():
            current = self._signature(self.model)
            self._write(self.previous, self.model.read_bytes(), current.text if current else None)
        self._write(self.model, self.candidate.read_bytes(), signature)

    def _signature(self, model: Path) -> Signature | None:
        try:
            return find_signature(model, self._trust) if model.exists() else None
        except InputError:
            return None

    @staticmethod
    def _write(model: Path, content: bytes, signature: bytes | None) -> None:
        if signature:
            write_bytes(signature_path(model), signature)
        else:
            signature_path(model).unlink(missing_ok=True)
        write_bytes(model, content)
