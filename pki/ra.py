"""The resolution authority. It alone may ask both CAs, and it keeps the servers' log heads."""

from dataclasses import dataclass

from defend_common.errors import InputError
from defend_common.spelling import did_you_mean
from pki.certificates import Credential, start_of
from pki.crl import Crl
from pki.decisions import SERVER_PREFIX, Decision, State, next_number, seal, unseal
from pki.errors import Reason, Refused
from pki.ltca import Ltca
from pki.messages import Head, Report, Signed
from pki.pca import Pca
from pki.store import Store

SCHEMA = """
CREATE TABLE campaigns (id TEXT PRIMARY KEY, server TEXT, opened REAL);
CREATE TABLE decisions (number INTEGER PRIMARY KEY, time REAL, vehicle TEXT, revoked INTEGER,
    asked_by TEXT, reason TEXT, applied INTEGER DEFAULT 0);
CREATE INDEX decisions_on_vehicle ON decisions (vehicle, number);
CREATE TABLE heads (campaign TEXT, entries INTEGER, sha256 TEXT, signed TEXT,
    PRIMARY KEY (campaign, entries));
"""
OPERATOR = "operator"
_SEALING = "sealed decisions"


@dataclass(frozen=True)
class Ra:
    """Resolves link tags, revokes and reinstates vehicles, and records who asked and why."""

    credential: Credential
    store: Store
    ltca: Ltca
    pca: Pca

    def open_campaign(self, campaign: str, server: str, now: float) -> None:
        """Make a new or resumed campaign the current one of its server."""
        with self.store.transaction():
            self.store.run("INSERT OR IGNORE INTO campaigns VALUES (?, ?, 0)", campaign, server)
            self.check_owner(campaign, server)
            self.store.run("UPDATE campaigns SET opened = ? WHERE id = ?", now, campaign)

    def current_campaign(self, server: str) -> str:
        """The campaign that a server opened last."""
        query = "SELECT id FROM campaigns WHERE server = ? ORDER BY opened DESC LIMIT 1"
        if not (campaign := self.store.one(query, server)):
            raise Refused(Reason.CAMPAIGN, "the server has not opened a campaign yet")
        return campaign

    def campaigns(self) -> list[tuple[str, str, float]]:
        """Each campaign with its server and the time when it was last opened, oldest first."""
        return self.store.run("SELECT id, server, opened FROM campaigns ORDER BY opened")

    def owner(self, campaign: str) -> str:
        """The server of a campaign."""
        if not (server := self.store.one("SELECT server FROM campaigns WHERE id = ?", campaign)):
            raise Refused(Reason.CAMPAIGN, f"this PKI knows no campaign {campaign}")
        return server

    def check_owner(self, campaign: str, server: str) -> None:
        """Refuse a server that speaks for another's campaign."""
        if self.owner(campaign) != server:
            raise Refused(Reason.FORBIDDEN, "the campaign belongs to another server")

    def resolve(self, tag: str, campaign: str | None = None) -> str:
        """The vehicle behind a link tag, which must be of `campaign` if one is given."""
        found = self.pca.link_of(tag)
        if found and campaign in (None, found[0]) and (name := self.ltca.vehicle_of(found[1])):
            return name
        # A restored PKI has lost the links since its backup, and can compute them again.
        for candidate in [campaign] if campaign else [row[0] for row in self.campaigns()]:
            if name := self._relink(candidate, {tag}).get(tag):
                return name
        raise Refused(Reason.UNKNOWN, f"no vehicle has the link tag {tag[:80]!r}")

    def tags(self, campaign: str) -> dict[str, str]:
        """The link tag that each vehicle has, or would have, in a campaign."""
        return {name: self.pca.tag(self.ltca.link(name, campaign)) for name in self.ltca.vehicles()}

    def report(self, report: Report, server: str, now: float) -> None:
        """Revoke at a server's request, unless an operator has reinstated the vehicle since."""
        self.check_owner(report.campaign, server)
        vehicle = self.resolve(report.tag, report.campaign)
        self.apply_decisions()
        standing = self.pca.standing(report.tag)
        if not standing.revoked and standing.number <= report.since:
            self._decide(vehicle, State.REVOKED, f"server {server}", report.reason, now)

    def set_revoked(self, who: str, revoked: bool, reason: str, now: float) -> str:
        """`set_state`, to revoked or admitted."""
        return self.set_state(who, State(revoked), reason, now)

    def set_state(self, who: str, state: State, reason: str, now: float) -> str:
        """An operator's decision on a vehicle, given by name or link tag. Returns the name."""
        known = self.ltca.vehicles()
        if who not in known and len(who) != 32:
            hint = did_you_mean(who, known)
            raise Refused(Reason.UNKNOWN, f"no vehicle has the name or link tag {who[:80]!r}{hint}")
        vehicle = who if who in known else self.resolve(who)
        if not self._decide(vehicle, state, OPERATOR, reason, now):
            words = f"{state.name.lower()} already" if state else "not revoked or retired"
            raise InputError(f"{vehicle} is {words}")
        return vehicle

    def revoke_server(self, name: str, reason: str, now: float) -> None:
        """Revoke every certificate that has been issued to a server's name so far."""
        with self.store.transaction():
            subject = SERVER_PREFIX + name
            # A certificate that follows a revocation starts at least a second after it.
            time = max(now, last.time + 1) if (last := self._latest(subject)) else now
            number = self._number(now)
            self._record(Decision(number, time, subject, State.REVOKED, OPERATOR, reason))
        self.apply_decisions()

    def revoked_servers(self) -> dict[str, int]:
        """For a server's name, the latest start that a revoked certificate of it can have."""
        query = "SELECT vehicle, max(time) FROM decisions WHERE vehicle GLOB ? GROUP BY vehicle"
        rows = self.store.run(query, SERVER_PREFIX + "*")
        return {subject.removeprefix(SERVER_PREFIX): start_of(time) for subject, time in rows}

    def decisions(self) -> list[Decision]:
        """Every decision, oldest first."""
        return self._select("ORDER BY number")

    def apply_decisions(self) -> None:
        """Carry decisions to both CAs. They are recorded first, so a crash only delays them."""
        with self.store.transaction():
            for subject in {decision.subject for decision in self._select("WHERE NOT applied")}:
                self._apply(subject)
            self.store.run("UPDATE decisions SET applied = 1 WHERE NOT applied")

    def crl(self, campaign: str, now: float, have: int = 0) -> tuple[int, str]:
        """The number and text of a campaign's CRL, for a caller whose own is numbered `have`."""
        if current := self.pca.current_crl(campaign, now, have):
            return current
        with self.store.transaction():
            latest = {decision.subject: decision for decision in self.decisions()}
            return self.pca.new_crl(campaign, now, seal(latest.values(), self.store.key(_SEALING)))

    def recover(self, crl: Crl) -> list[Decision]:
        """Take back the decisions that a CRL has and a restore lost. Returns them."""
        sealed = unseal(crl.sealed, self.store.key(_SEALING)) if crl.sealed else []
        with self.store.transaction():
            known = {decision.number for decision in self.decisions()}
            lost = [decision for decision in sealed if decision.number not in known]
            for decision in lost:
                self._record(decision)
        self.apply_decisions()
        tags = {t for t, s in crl.standings.items() if self.pca.standing(t).number < s.number}
        names = self._relink(crl.campaign, tags) if tags else {}
        with self.store.transaction():
            for tag in tags:
                state, number = crl.state(tag), crl.standing(tag).number
                self.pca.set_standing([(crl.campaign, tag)], state, number)
                # CRLs of the first release have no sealed decisions, only those on their tags.
                if not crl.sealed and tag in names and number not in known:
                    lost.append(Decision(number, number / 1000, names[tag], state, "a CRL", ""))
                    self._record(lost[-1])
        self.apply_decisions()
        return lost

    def lodge(self, head: Head, signed: Signed, server: str) -> None:
        """Keep a signed head. None is ever replaced."""
        self.check_owner(head.campaign, server)
        row = (head.campaign, head.entries, head.sha256)
        statement = "INSERT OR IGNORE INTO heads VALUES (?, ?, ?, ?)"
        self.store.run(statement, *row, signed.model_dump_json())
        query = "SELECT 1 FROM heads WHERE (campaign, entries, sha256) = (?, ?, ?)"
        if not self.store.one(query, *row):
            raise Refused(Reason.FORGED, f"another head of {head.entries} entries is lodged")

    def heads(self, campaign: str) -> list[Signed]:
        """The lodged heads of a campaign, shortest log first."""
        rows = self.store.run(
            "SELECT signed FROM heads WHERE campaign = ? ORDER BY entries", campaign
        )
        return [Signed.model_validate_json(text) for (text,) in rows]

    def lodged(self, campaign: str) -> int:
        """The length of the longest log of a campaign whose head is lodged."""
        return self.store.one("SELECT max(entries) FROM heads WHERE campaign = ?", campaign) or 0

    def _relink(self, campaign: str, tags: set[str]) -> dict[str, str]:
        """The vehicles behind tags of a campaign, found by computing each vehicle's tag."""
        names = {tag: name for name, tag in self.tags(campaign).items() if tag in tags}
        with self.store.transaction():
            for name in names.values():
                self.ltca.add_link(name, campaign)
                self._apply(name)
        return names

    def _decide(self, vehicle: str, state: State, asked_by: str, reason: str, now: float) -> bool:
        with self.store.transaction():
            last = self._latest(vehicle)
            if changes := state != (last.state if last else State.ADMITTED):
                self._record(Decision(self._number(now), now, vehicle, state, asked_by, reason))
        self.apply_decisions()
        return changes

    def _apply(self, subject: str) -> None:
        if last := self._latest(subject):
            is_server = subject.startswith(SERVER_PREFIX)
            links = [] if is_server else self.ltca.set_state(subject, last.state)
            tags = [(campaign, self.pca.tag(link)) for campaign, link in links]
            self.pca.set_standing(tags, last.state, last.number)

    def _number(self, now: float) -> int:
        return next_number(self.store.one("SELECT max(number) FROM decisions"), now)

    def _record(self, decision: Decision) -> None:
        self.store.run("INSERT OR IGNORE INTO decisions VALUES (?, ?, ?, ?, ?, ?, 0)", *decision)

    def _latest(self, subject: str) -> Decision | None:
        return next(iter(self._select("WHERE vehicle = ? ORDER BY 1 DESC LIMIT 1", subject)), None)

    def _select(self, clause: str, *values: object) -> list[Decision]:
        query = f"SELECT number, time, vehicle, revoked, asked_by, reason FROM decisions {clause}"
        rows = self.store.run(query, *values)
        return [Decision(*row)._replace(state=State(row[3])) for row in rows]
