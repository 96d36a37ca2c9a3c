"""The hash-chained log: one JSON entry a line, each with the hash of the line before it.

Its entries follow from run.json, the round records and events.json alone. Those are therefore the
points of commitment, and a log that a crash cut short is completed with the very same bytes.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from defend_common.errors import InputError
from server.store import EVENTS, RunFolder

FORMAT = 1
NAME = "audit.jsonl"
HEADS = ("campaign", "round", "checkpoint")
"""The kinds of entry after which a signed head is lodged."""
Entry = dict[str, Any]


class AuditError(InputError):
    """The log is not what was signed."""


class Chain:
    """The length of a log and the hash of its last line."""

    def __init__(self) -> None:
        self.entries, self.sha256 = 0, "0" * 64

    def write(self, entries: Iterable[Entry]) -> bytes:
        """The lines that add `entries`."""
        lines = []
        for entry in entries:
            lines.append(json.dumps({"previous": self.sha256, **entry}).encode() + b"\n")
            self._add(lines[-1])
        return b"".join(lines)

    def read(self, line: bytes) -> Entry:
        """The entry in the next line."""
        try:
            entry = json.loads(line)
            follows = entry["previous"] == self.sha256
        except (ValueError, KeyError, TypeError, RecursionError):
            raise AuditError(f"line {self.entries + 1} of {NAME} is damaged") from None
        if not follows:
            raise AuditError(
                f"line {self.entries + 1} of {NAME} does not follow the line before it: an entry "
                "was changed, dropped or moved"
            )
        self._add(line)
        return entry

    def _add(self, line: bytes) -> None:
        self.entries, self.sha256 = self.entries + 1, hashlib.sha256(line).hexdigest()


def round_entries(record: dict[str, Any]) -> Iterator[Entry]:
    """What the log holds of a round. The entry of kind `round` comes last."""
    number, fleet = record["round"], record["fleet"]
    for tag, (revoked, decision) in fleet["standings"]:
        kind = "revocation" if revoked else "reinstatement"
        retired = {"retired": True} if tag in fleet.get("retired", ()) else {}
        yield {"kind": kind, "round": number, "tag": tag, "decision": decision, **retired}
    for tag, verdict in record["verdicts"].items():
        statement = fleet["statements"].get(tag)
        yield {"kind": "verdict", "round": number, "tag": tag, **verdict, "statement": statement}
    for tag in fleet["excluded"]:
        reason = record["verdicts"].get(tag, {}).get("reason", "")
        yield {"kind": "exclusion", "round": number, "tag": tag, "reason": reason}
    yield {
        "kind": "round",
        **{key: record[key] for key in ("round", "time", "seconds", "pairs", "rolled_back")},
        **{key: fleet[key] for key in ("sent", "sent_sha256", "model_sha256")},
        **{key: fleet[key] for key in ("source_sha256", "finished_sha256") if key in fleet},
        **{key: record["validation"][key] for key in ("gacc", "srec", "asr")},
    }


def batches(folder: RunFolder) -> Iterator[tuple[str, Iterable[Entry]]]:
    """The entries that the log of a run must hold, each group with the name of its source.

    The last entry of a group is one of `HEADS`.
    """
    events = defaultdict(list)
    for event, stored in zip(folder.events(), folder.stored_events(), strict=True):
        events[event.round].append(stored)
    yield "run.json", [{"kind": "campaign", "format": FORMAT, "plan": folder.run["plan"]}]
    for number, record in enumerate(folder.rounds(), 1):
        yield f"the record of round {number}", round_entries(record)
        for stored in events.pop(number, ()):
            yield EVENTS, [stored, {"kind": "checkpoint"}]
    if events:
        raise AuditError(f"{EVENTS} names round {min(events)}, which has not been played")


class LogWriter:
    """Completes the log of a run, and appends to it."""

    def __init__(self, folder: RunFolder) -> None:
        self._path, self.chain = folder.path / NAME, Chain()
        self._path.touch()
        with self._path.open("rb") as file:
            for source, entries in batches(folder):
                lines = self.chain.write(entries)
                if not lines.startswith(present := file.read(len(lines))):
                    raise AuditError(f"{self._path} differs from {source}")
                self._append(lines[len(present) :])
                file.seek(len(lines) - len(present), os.SEEK_CUR)
            if file.read(1):
                raise AuditError(f"{self._path} goes on past the last checkpoint")

    def add_round(self, record: dict[str, Any]) -> None:
        """Append a round that has been committed, from its record as it is read back."""
        self._append(self.chain.write(round_entries(record)))

    def _append(self, lines: bytes) -> None:
        if lines:
            with self._path.open("ab") as file:
                file.write(lines)
                file.flush()
                os.fsync(file.fileno())


class LogReader:
    """Follows a log that another process writes."""

    def __init__(self, folder: Path) -> None:
        self._path, self._offset, self.chain = folder / NAME, 0, Chain()

    def news(self) -> Iterator[Entry]:
        """The entries that have been completed since the last call."""
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline()).endswith(b"\n"):
                self._offset += len(line)
                yield self.chain.read(line)
