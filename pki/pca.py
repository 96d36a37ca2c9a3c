"""The pseudonym CA. It knows the pseudonyms, and never sees a vehicle's name."""

from collections.abc import Iterable
from dataclasses import dataclass

from pki import keys
from pki.certificates import Credential, Role, Subject, leaf_of
from pki.crl import Decisions, Standing, TagState, issue_crl
from pki.decisions import State, next_number
from pki.errors import Reason, Refused
from pki.messages import PseudonymRequest, Ticket
from pki.store import Store
from pki.trust import Trust

SCHEMA = """
CREATE TABLE tags (tag TEXT PRIMARY KEY, campaign TEXT, link TEXT,
    revoked INTEGER DEFAULT 0, decision INTEGER DEFAULT 0) WITHOUT ROWID;
CREATE INDEX tags_of_campaign ON tags (campaign, decision);
CREATE TABLE pseudonyms (tag TEXT, slot INTEGER, chain TEXT, PRIMARY KEY (tag, slot));
CREATE TABLE crls (campaign TEXT PRIMARY KEY, number INTEGER, replace_at REAL, pem TEXT);
"""


@dataclass(frozen=True)
class Pca:
    """Turns tickets into pseudonyms, and publishes each campaign's CRL."""

    credential: Credential
    store: Store
    trust: Trust
    lifetime: int
    crl_lifetime: int

    def pseudonym(self, request: PseudonymRequest, now: float) -> str:
        """The chain of a pseudonym. A retry with the same key gets the same one."""
        ticket, _ = self.trust.open(request.ticket, Ticket, Role.LTCA)
        key, current = keys.requested_key(request.request), int(now // self.lifetime)
        if ticket.slot < current:
            raise Refused(Reason.EXPIRED, "the ticket's slot is over")
        store = self.store
        with store.transaction():
            tag = self._register(ticket.campaign, ticket.link)
            State(store.one("SELECT revoked FROM tags WHERE tag = ?", tag)).check()
            query = "SELECT chain FROM pseudonyms WHERE tag = ? AND slot = ?"
            if chain := store.one(query, tag, ticket.slot):
                if leaf_of(chain).public_key() != key:
                    raise Refused(Reason.TICKET_USED, "the ticket has been used already")
                return chain
            start = ticket.slot * self.lifetime
            subject = Subject(Role.PSEUDONYM, tag, ticket.campaign)
            chain = self.credential.issue(subject, key, start, start + self.lifetime)
            store.run("DELETE FROM pseudonyms WHERE tag = ? AND slot < ?", tag, current - 1)
            store.run("INSERT INTO pseudonyms VALUES (?, ?, ?)", tag, ticket.slot, chain)
            return chain

    def tag(self, link: str) -> str:
        """The link tag in the pseudonyms of a link. The LTCA cannot compute it."""
        return self.store.keyed_hash(link)

    def link_of(self, tag: str) -> tuple[str, str | None] | None:
        """The PCA's half of a resolution: a tag's campaign, and its link if a ticket showed it."""
        rows = self.store.run("SELECT campaign, link FROM tags WHERE tag = ?", tag)
        return rows[0] if rows else None

    def standing(self, tag: str) -> Standing:
        """The latest decision on a tag, numbered 0 if there was none."""
        rows = self.store.run("SELECT revoked > 0, decision FROM tags WHERE tag = ?", tag)
        return Standing(bool(rows[0][0]), rows[0][1]) if rows else Standing(False, 0)

    def set_standing(self, tags: Iterable[tuple[str, str]], state: State, number: int) -> None:
        """Apply a decision to the pseudonyms of (campaign, tag) pairs, present and future."""
        with self.store.transaction():
            for campaign, tag in tags:
                self.store.run(
                    "INSERT INTO tags VALUES (?, ?, NULL, ?, ?) ON CONFLICT (tag) DO UPDATE "
                    "SET revoked = excluded.revoked, decision = excluded.decision "
                    "WHERE excluded.decision >= decision",
                    *(tag, campaign, state, number),
                )
            self.outdate_crls()

    def outdate_crls(self) -> None:
        """Have each campaign's CRL issued anew, since each carries all decisions."""
        self.store.run("UPDATE crls SET replace_at = 0")

    def current_crl(self, campaign: str, now: float, have: int) -> tuple[int, str] | None:
        """The number and text of a campaign's CRL, unless it is due to be replaced.

        That is long before it is stale, or when the caller has a later one, as after a restore.
        """
        query = "SELECT number, pem FROM crls WHERE campaign = ? AND replace_at > ? AND number >= ?"
        return next(iter(self.store.run(query, campaign, now, have)), None)

    def new_crl(self, campaign: str, now: float, sealed: bytes) -> tuple[int, str]:
        """Issue a campaign's next CRL. Returns its number and text."""
        store = self.store
        with store.transaction():
            previous = store.one("SELECT number FROM crls WHERE campaign = ?", campaign)
            number = next_number(previous, now)
            query = "SELECT tag, revoked, decision FROM tags WHERE campaign = ? AND decision > 0"
            tags = [TagState(tag=t, state=s, number=n) for t, s, n in store.run(query, campaign)]
            chains = store.run(
                "SELECT chain, decision FROM tags JOIN pseudonyms USING (tag) "
                "WHERE campaign = ? AND decision > 0 AND revoked AND slot >= ?",
                *(campaign, int(now // self.lifetime)),
            )
            serials = [(leaf_of(chain).serial_number, ms / 1000) for chain, ms in chains]
            decisions = Decisions(campaign=campaign, tags=tags, sealed=sealed)
            validity = (now, now + self.crl_lifetime)
            pem = issue_crl(self.credential, number, validity, serials, decisions)
            row = (campaign, number, now + self.crl_lifetime / 10, pem)
            store.run("INSERT OR REPLACE INTO crls VALUES (?, ?, ?, ?)", *row)
            return number, pem

    def _register(self, campaign: str, link: str) -> str:
        tag = self.tag(link)
        self.store.run(
            "INSERT INTO tags (tag, campaign, link) VALUES (?, ?, ?) "
            "ON CONFLICT (tag) DO UPDATE SET link = excluded.link WHERE link IS NULL",
            *(tag, campaign, link),
        )
        return tag
