"""Verifying a run's log offline, against a root and heads that the server does not keep."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from defend_common.errors import InputError
from defend_strategy.interface import Status
from defend_wire.statements import File
from pki.certificates import Role
from pki.crl import Standing
from pki.errors import Refused
from pki.messages import Head, Signed
from pki.trust import Trust
from road_task.learner import weights_sha256
from road_task.model_file import read_weights
from server.audit_log import NAME, AuditError, Chain, Entry, batches
from server.records import Gate
from server.statements import Asked, check_statement
from server.store import RELEASE, START, RunFolder

_WITHOUT_UPDATE = (Status.MISSING, Status.INVALID)


@dataclass
class Findings:
    """What a log that passed holds."""

    entries: int = 0
    rounds: int = 0
    statements: int = 0
    pseudonyms: int = 0
    exclusions: int = 0
    reinstatements: int = 0
    releases: list[str] = field(default_factory=list)
    """What became of the model, in order: `gate`, `hold`, `hand` or `rollback`."""
    reinstated_since: list[str] = field(default_factory=list)
    """Link tags that the PKI reinstated when no server was running to log it."""
    unlodged: int = 0
    """Entries at the end of a live run's log that no head vouches for yet."""


def campaign_of(folder: RunFolder) -> str:
    """The campaign of a run on real vehicles."""
    if "plan" not in folder.run:
        raise InputError(f"{folder.path} holds a simulation, which has no signatures and no log")
    return folder.run["plan"]["campaign"]


def audit(
    path: Path,
    trust: Trust,
    heads: Sequence[Signed],
    standings: Mapping[str, Standing] | None = None,
) -> Findings:
    """Check the chain, each signature and head, and that records and weights agree with the log.

    `standings` are the PKI's latest decisions, as of the last of `heads` or later.
    """
    folder = RunFolder(path)
    campaign = campaign_of(folder)
    lodged = _open_heads(trust, heads, campaign)
    if not (path / NAME).exists():
        raise AuditError(f"{path / NAME} is missing")
    live, summary, chain, hashes = folder.is_running(), folder.summary(), Chain(), []
    checker = _Checker(trust, campaign)
    with (path / NAME).open("rb") as file:
        for line in file:
            if live and not line.endswith(b"\n"):
                break
            entry = chain.read(line)
            hashes.append(chain.sha256)
            if any(head.sha256 != chain.sha256 for head in lodged.get(chain.entries, ())):
                raise AuditError(
                    f"the log up to line {chain.entries} is not the one that was signed"
                )
            try:
                checker.add(entry)
            except (Refused, ValueError, KeyError, TypeError) as error:
                raise AuditError(f"line {chain.entries} of {NAME} fails: {error}") from error
    if (unlodged := chain.entries - max(lodged)) < 0:
        raise AuditError(
            f"the log is cut: it has {chain.entries} entries, and {max(lodged)} were signed"
        )
    if unlodged and not live:
        raise AuditError(
            f"no signed head covers the last {unlodged} entries; use the newest heads, or start "
            "the server again so that it lodges them"
        )
    _check_records(folder, hashes, live)
    _check_weights(folder, checker, live)
    # A live run may have gone on since the summary was read.
    if summary and not (live and summary != folder.summary()):
        _check_summary(summary, checker)
    if standings is not None and not unlodged:
        checker.findings.reinstated_since = _reinstated_since(checker.standings, standings)
    checker.findings.entries, checker.findings.unlodged = chain.entries, unlodged
    return checker.findings


def _open_heads(trust: Trust, heads: Sequence[Signed], campaign: str) -> dict[int, list[Head]]:
    lodged: dict[int, list[Head]] = {}
    for signed in heads:
        try:
            head, server = trust.open(signed, Head, Role.SERVER)
            server.check_time(head.time)
        except Refused as refusal:
            raise AuditError(f"a head fails: {refusal}") from refusal
        if head.campaign == campaign:
            lodged.setdefault(head.entries, []).append(head)
    if not lodged:
        raise AuditError(f"there is no signed head of campaign {campaign}")
    return lodged


class _Checker:
    """Checks what entries say, in their order."""

    def __init__(self, trust: Trust, campaign: str) -> None:
        self._trust, self._campaign = trust, campaign
        self._verdicts: list[Entry] = []
        self._trained_sha256 = ""
        self._out: dict[str, int] = {}
        """The round in which each vehicle that is out was excluded or revoked."""
        self.standings: dict[str, Standing] = {}
        self.reinstated_late: set[str] = set()
        self.gate: Entry | None = None
        self.released_sha256: str | None = None
        self._pseudonyms: set[int] = set()
        self.findings, self.model_sha256, self.excluded = Findings(), "", set[str]()

    def add(self, entry: Entry) -> None:
        match entry["kind"]:
            case "verdict":
                self._verdicts.append(entry)
            case "exclusion":
                self.findings.exclusions += 1
                self.excluded.add(entry["tag"])
                self._out.setdefault(entry["tag"], entry["round"])
            case "revocation":
                self.standings[entry["tag"]] = Standing(True, entry["decision"])
                self._out.setdefault(entry["tag"], entry["round"])
            case "reinstatement":
                self.findings.reinstatements += 1
                self.standings[entry["tag"]] = Standing(False, entry["decision"])
                self.excluded.discard(entry["tag"])
                self.reinstated_late.add(entry["tag"])
                self._out.pop(entry["tag"], None)
            case "release" | "hold":
                self.findings.releases.append(how := entry.get("how", "hold"))
                self.gate = entry.get("gate", self.gate)
                if how in ("gate", "hand"):
                    self.released_sha256 = entry["file_sha256"]
            case "round":
                self._close_round(entry)

    def _close_round(self, entry: Entry) -> None:
        findings = self.findings
        findings.rounds += 1
        if self._trained_sha256 not in ("", entry.get("source_sha256", entry["sent_sha256"])):
            raise ValueError("the model that was sent out is not the result of the round before")
        asked = Asked(self._campaign, findings.rounds, entry["sent_sha256"], entry["sent"])
        for verdict in self._verdicts:
            if verdict["statement"]:
                if (since := self._out.get(verdict["tag"], findings.rounds)) < findings.rounds:
                    raise ValueError(
                        f"{verdict['tag']} took part although it has been out since round {since} "
                        "and was not reinstated; was the PKI restored from a backup?"
                    )
                signed = Signed.model_validate(verdict["statement"])
                check_statement(self._trust, signed, verdict["tag"], asked, entry["time"])
                self._pseudonyms.add(hash(signed.chain))
                findings.statements += 1
            elif verdict["status"] not in _WITHOUT_UPDATE:
                raise ValueError(f"{verdict['tag']} was judged without a signed update")
        self.reinstated_late.clear()
        findings.pseudonyms = len(self._pseudonyms)
        self._verdicts, self._trained_sha256 = [], entry["model_sha256"]
        self.model_sha256 = entry.get("finished_sha256") or entry["model_sha256"]


def _check_records(folder: RunFolder, hashes: list[str], live: bool) -> None:
    """`explain` and `report` read the records, so those must say what the log says."""
    chain = Chain()
    for source, entries in batches(folder):
        with suppress(KeyError, TypeError, ValueError, IndexError):
            chain.write(entries)
            if (live and chain.entries > len(hashes)) or hashes[chain.entries - 1] == chain.sha256:
                continue
        if chain.entries > len(hashes):
            raise AuditError(f"the log lacks {source}; after a crash, start the server again")
        raise AuditError(f"{source} differs from the log")
    if chain.entries < len(hashes):
        raise AuditError("the log has more rounds or events than the run folder")


def _reinstated_since(logged: Mapping[str, Standing], latest: Mapping[str, Standing]) -> list[str]:
    """The revoked tags that the PKI has let back in. One that it has forgotten is a failure."""
    readmitted = [
        tag
        for tag, standing in logged.items()
        if standing.revoked and not (tag in latest and latest[tag].revoked)
    ]
    for tag in readmitted:
        if tag not in latest or latest[tag].number < logged[tag].number:
            raise AuditError(
                f"the PKI has lost the revocation of {tag}; if it was restored from a backup, "
                "start the server, which hands its revocations back"
            )
    return readmitted


def _check_summary(summary: Entry, checker: _Checker) -> None:
    try:
        gates = [gate and Gate.model_validate(gate) for gate in (summary.get("gate"), checker.gate)]
        excluded = set(summary["excluded"]) - checker.reinstated_late
        claimed = [summary["rounds"], summary["model_sha256"], excluded, gates[0]]
    except (ValueError, KeyError, TypeError):
        raise AuditError("summary.json is damaged") from None
    if claimed != [checker.findings.rounds, checker.model_sha256, checker.excluded, gates[1]]:
        raise AuditError("summary.json differs from the log")


def _check_weights(folder: RunFolder, checker: _Checker, live: bool) -> None:
    """The folder checks each file against a hash that the log or the summary holds."""
    checkpoint = folder.checkpoint()
    folder.frozen()
    if (folder.path / START).exists():
        read_weights(folder.path / START)
    if live:
        return
    if checkpoint and weights_sha256(checkpoint.finished) != checker.model_sha256:
        raise AuditError("checkpoint.safetensors is not the model that the log ends with")
    if folder.summary():
        folder.model()
    if checker.released_sha256:
        if File.of(folder.path / RELEASE).sha256 != checker.released_sha256:
            raise AuditError(f"{RELEASE} is not the file that the log says was released")
    elif folder.summary() and not checker.gate:
        check_ungated_release(folder)


def check_ungated_release(folder: RunFolder) -> None:
    """Check the released file of a run from before the gate, whose log has no hash of it."""
    model, frozen = folder.weights()
    card, weights = read_weights(folder.path / RELEASE)
    if list(card.classes) != folder.classes or weights_sha256(weights) != weights_sha256(
        frozen | model
    ):
        raise AuditError(f"{folder.path / RELEASE} is not the model that the run ended with")
