"""What the gateway knows of the campaign, from the run folder, and what it owes the PKI."""

import time
from collections import defaultdict, deque
from pathlib import Path

from defend_common.files import write_bytes
from defend_wire.statements import News, NewsQuery, Offer, Part, Plan, Verdict
from pki.crl import Crl, Standing
from pki.errors import Reason, Refused
from pki.messages import Report
from pki.trust import Identity, Trust
from server.audit_log import HEADS, LogReader
from server.events import log_standings
from server.gateway.downloads import Downloads
from server.gateway.metrics import Metrics
from server.releases import Releases
from server.store import CRL, RunFolder

KEPT_VERDICTS = 100
"""How many of its latest verdicts a vehicle can ask for."""
_LOOK_SECONDS = 0.5


class Campaign:
    """Holds nothing that the folder lacks, so a restart loses no exclusion, report or head."""

    plan: Plan

    def __init__(
        self, folder: Path, rounds: int, trust: Trust, metrics: Metrics, releases: Releases
    ) -> None:
        self._folder, self._rounds, self._trust, self._metrics = folder, rounds, trust, metrics
        self._log, self._round = LogReader(folder), 0
        self._decisions: dict[str, int] = {}
        self._exclusions: dict[str, Report] = {}
        self._verdicts: dict[str, deque[Verdict]] = defaultdict(lambda: deque(maxlen=KEPT_VERDICTS))
        self._releases, self._downloads, self._plan_sha256 = releases, Downloads(), ""
        self._next_look = 0.0
        self._logged_standings: dict[str, Standing] = {}
        self.crl: Crl | None = None
        self.heads: deque[tuple[int, str]] = deque()
        """The length and hash of the log after each round, until the RA has them."""
        self.unresolved: set[str] = set()
        """Excluded tags that the RA does not know. They stay out, and hold nothing up."""

    @property
    def is_open(self) -> bool:
        """Whether the ServerApp has begun the log, and with it given the plan."""
        return self._log.chain.entries > 0

    def read_log(self) -> None:
        """Take in what the ServerApp has logged since the last call."""
        for entry in self._log.news():
            self._metrics.observe(entry)
            match entry["kind"]:
                case "campaign":
                    self._open(Plan.model_validate(entry["plan"]))
                case "round":
                    self._round = entry["round"]
                case "verdict":
                    self._verdicts[entry["tag"]].append(Verdict.model_validate(entry))
                case "revocation" | "reinstatement":
                    self._decisions[entry["tag"]] = entry["decision"]
                case "exclusion":
                    self._exclusions[entry["tag"]] = Report(
                        campaign=self.plan.campaign,
                        tag=entry["tag"],
                        since=self._decisions.get(entry["tag"], 0),
                        reason=f"round {entry['round']}: {entry['reason']}"[:500],
                    )
            if entry["kind"] in HEADS:
                self.heads.append((self._log.chain.entries, self._log.chain.sha256))

    def accept_crl(self, pem: str) -> None:
        """Use a CRL, unless it is forged, stale or older than the last one."""
        crl = Crl.parse(pem, self._trust, self.plan.campaign)
        crl.check_follows(self.crl, time.time())
        self.crl = crl
        write_bytes(self._folder / CRL, pem.encode())

    def unreported(self) -> dict[str, Report]:
        """The exclusions on which the RA has not decided yet, by link tag."""
        return {tag: r for tag, r in self._exclusions.items() if self._is_unreported(tag)}

    def revoked(self) -> set[str]:
        """The link tags on the CRL."""
        return {tag for tag, s in self.crl.standings.items() if s.revoked} if self.crl else set()

    def check(self, pseudonym: Identity, now: float) -> None:
        """Refuse a pseudonym that may not take part at `now`."""
        if pseudonym.subject.campaign != self.plan.campaign:
            raise Refused(Reason.CAMPAIGN, "the pseudonym is for another campaign")
        pseudonym.check_time(now)
        if self._is_excluded(tag := pseudonym.subject.name):
            reason = self._exclusions[tag].reason
            raise Refused(Reason.REVOKED, f"this vehicle is revoked: it was excluded in {reason}")
        if self.crl is None:
            raise Refused(Reason.STALE_CRL, "the server has no CRL yet")
        self.crl.check(pseudonym, now)

    def release(self) -> None:
        """Bring the plan up to date with the folder, once the RA has all that it is owed."""
        owed = self.heads or self.unreported().keys() - self.unresolved
        if owed or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _LOOK_SECONDS
        finished = self.plan.finished or self._has_summary()
        # A campaign's release is stored before its summary, so it is read after it.
        offer = self._releases.offer(self._folder)
        if (finished, offer) != (self.plan.finished, self.plan.offer):
            self._publish(self.plan, finished, offer)
        # After the last round no ServerApp is there to log the PKI's decisions.
        is_new = finished and self.crl and self.crl.standings != self._logged_standings
        if is_new and (crl := self.crl) and log_standings(self._folder, crl):
            self._logged_standings = dict(crl.standings)

    def read(self, part: Part) -> bytes:
        """A part of a file that the plan names."""
        return self._downloads.read(part)

    def news(self, tag: str, query: NewsQuery) -> News:
        """The campaign's progress, and the verdicts on the vehicle with `tag` alone."""
        verdicts = [v for v in self._verdicts.get(tag, ()) if query.since < v.round <= self._round]
        return News(
            round=self._round, rounds=self._rounds, verdicts=verdicts, plan_sha256=self._plan_sha256
        )

    def _has_summary(self) -> bool:
        summary = RunFolder(self._folder).summary() if self._round >= self._rounds else None
        return summary is not None and summary["rounds"] == self._rounds

    def _publish(self, plan: Plan, finished: bool, offer: Offer) -> None:
        paths = {plan.backbone: self._folder / "backbone.safetensors"} if plan.backbone else {}
        if offer.release:
            paths[offer.release.model] = self._releases.path(offer.release.model)
        packed = self._downloads.offer(paths)
        self.plan = plan.model_copy(update={"finished": finished, "offer": offer, "packed": packed})
        self._plan_sha256 = self.plan.sha256

    def _open(self, plan: Plan) -> None:
        # An earlier campaign's release is on offer at once. This one's waits for the RA.
        current = self._releases.current()
        earlier = current.release if current and current.campaign != plan.campaign else None
        self._publish(plan, False, Offer(release=earlier))
        if (stored := self._folder / CRL).exists():
            self.crl = Crl.parse(stored.read_text(), self._trust, plan.campaign)

    def _is_excluded(self, tag: str) -> bool:
        """Whether a vehicle is out, and the defence has excluded it."""
        is_revoked = self.crl is not None and self.crl.standing(tag).revoked
        return tag in self._exclusions and (is_revoked or self._is_unreported(tag))

    def _is_unreported(self, tag: str) -> bool:
        if not (report := self._exclusions.get(tag)):
            return False
        if self.crl is None:
            return True
        standing = self.crl.standing(tag)
        return not standing.revoked and standing.number <= report.since
