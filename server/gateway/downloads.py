"""The files that vehicles may download: the frozen backbone, and the release on offer."""

from pathlib import Path

from pydantic import ValidationError

from defend_common.errors import InputError
from defend_wire.entropy import pack_file
from defend_wire.statements import File, Offer, Part, Release
from pki.errors import Reason, Refused
from server.store import RELEASE

OFFER, RELEASES = "offer.json", "releases"
PART_BYTES = 2**21


class Downloads:
    """Checks each file against its hash, and keeps it in memory, compressed."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._offer_text = folder, b""
        self._contents: dict[str, bytes] = {}
        self.offer = Offer()
        self.packed: dict[str, File] = {}
        """The compressed form of each file, by the hash of the file itself."""

    def add(self, file: File, path: Path) -> None:
        """Offer the file at `path`, which must be `file`."""
        if file.sha256 in self.packed:
            return
        if File.of_content(content := path.read_bytes()) != file:
            raise InputError(f"{path} is damaged: it does not have the recorded hash")
        packed = pack_file(content)
        self.packed[file.sha256] = File.of_content(packed)
        self._contents[self.packed[file.sha256].sha256] = packed

    def refresh(self, finished: bool) -> bool:
        """Take in the folder's offer. Returns whether it has changed."""
        if not (path := self._folder / OFFER).exists():
            return finished and not self.offer.release and self._offer_final_model()
        if (text := path.read_bytes()) == self._offer_text:
            return False
        try:
            offer = Offer.model_validate_json(text)
        except ValidationError as error:
            raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}") from None
        if release := offer.release:
            self.add(release.model, self._folder / RELEASES / f"{release.model.sha256}.safetensors")
        self.offer, self._offer_text = offer, text
        return True

    def read(self, part: Part) -> bytes:
        """A part of a compressed file."""
        if part.sha256 not in self._contents:
            raise Refused(Reason.UNKNOWN, "the plan names no such file")
        return self._contents[part.sha256][part.offset : part.offset + PART_BYTES]

    def _offer_final_model(self) -> bool:
        """A run that finished before there were releases has one model, older than any release."""
        if not (path := self._folder / RELEASE).exists():
            return False
        self.add(model := File.of(path), path)
        self.offer = Offer(release=Release(model=model, time=0, how="gate"))
        return True
