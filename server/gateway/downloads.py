"""The files that vehicles may download: the frozen backbone, and the release on offer."""

from pathlib import Path

from defend_common.errors import InputError
from defend_wire.entropy import pack_file
from defend_wire.statements import File, Part
from pki.errors import Reason, Refused

PART_BYTES = 2**21


class Downloads:
    """Checks each file against its hash, and keeps it in memory, compressed."""

    def __init__(self) -> None:
        self._packed: dict[str, File] = {}
        self._contents: dict[str, bytes] = {}

    def offer(self, paths: dict[File, Path]) -> dict[str, File]:
        """Offer these files and no others. Returns the compressed form of each, by its hash."""
        for file, path in paths.items():
            if file.sha256 not in self._packed:
                self._add(file, path)
        self._packed = {file.sha256: self._packed[file.sha256] for file in paths}
        self._contents = {f.sha256: self._contents[f.sha256] for f in self._packed.values()}
        return dict(self._packed)

    def read(self, part: Part) -> bytes:
        """A part of a compressed file."""
        if part.sha256 not in self._contents:
            raise Refused(Reason.UNKNOWN, "the plan names no such file")
        return self._contents[part.sha256][part.offset : part.offset + PART_BYTES]

    def _add(self, file: File, path: Path) -> None:
        if File.of_content(content := path.read_bytes()) != file:
            raise InputError(f"{path} is damaged: it does not have the recorded hash")
        packed = pack_file(content)
        self._packed[file.sha256] = File.of_content(packed)
        self._contents[self._packed[file.sha256].sha256] = packed
