"""The long-term CA. It knows the vehicles, and never sees a pseudonym."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from enum import IntEnum

from pki import keys
from pki.certificates import (
    DAY,
    YEAR,
    Credential,
    Role,
    Subject,
    check_name,
    leaf_of,
    moment,
    start_of,
)
from pki.decisions import State
from pki.errors import Reason, Refused
from pki.messages import Enrolment, Signed, Ticket, TicketRequest
from pki.store import Store
from pki.trust import Identity, sign

SCHEMA = """
CREATE TABLE vehicles (name TEXT PRIMARY KEY, revoked INTEGER DEFAULT 0, key TEXT, chain TEXT,
    token TEXT UNIQUE, token_expires REAL, token_used INTEGER);
CREATE TABLE links (link TEXT PRIMARY KEY, vehicle TEXT, campaign TEXT) WITHOUT ROWID;
CREATE INDEX links_of_vehicle ON links (vehicle);
CREATE TABLE tickets (link TEXT, slot INTEGER, nonce TEXT, PRIMARY KEY (link, slot)) WITHOUT ROWID;
"""
SLOTS_AHEAD = 32
TOKEN_DAYS = 7
NEEDS_TOKEN = "needs a token"


class _Token(IntEnum):
    """The column `token_used`."""

    OPEN = 0
    USED = 1
    IN_BACKUP = 2  # open when this copy was made, and perhaps used since
    VOID = 3


@dataclass(frozen=True)
class Ltca:
    """Enrols vehicles, and gives each one ticket for each slot of a campaign.

    Slot `n` lasts from `n * lifetime` to `(n + 1) * lifetime` in Unix time, for every vehicle.
    """

    credential: Credential
    store: Store
    lifetime: int

    def invite(self, name: str, now: float, days: float = TOKEN_DAYS) -> str:
        """A one-time token. Used by a known vehicle, it replaces the key and clears nothing."""
        token = secrets.token_urlsafe(32)
        self.store.run(
            "INSERT INTO vehicles (name, token, token_expires, token_used) VALUES (?, ?, ?, 0) "
            "ON CONFLICT (name) DO UPDATE SET token = excluded.token, token_used = 0, "
            "token_expires = excluded.token_expires",
            *(check_name(name), _digest(token), now + days * DAY),
        )
        return token

    def enrol(self, enrolment: Enrolment, now: float) -> str:
        """The chain of a long-term certificate. A retry with the same key gets the same one."""
        key = keys.requested_key(enrolment.request)
        with self.store.transaction():
            rows = self.store.run(
                "SELECT name, key, chain, token_expires, token_used FROM vehicles WHERE token = ?",
                _digest(enrolment.token),
            )
            if not rows:
                raise Refused(Reason.TOKEN, "the enrolment token is not known to this PKI")
            name, known_key, chain, expires, used = rows[0]
            if used in (_Token.IN_BACKUP, _Token.VOID):
                raise Refused(
                    Reason.TOKEN,
                    "the enrolment token is void: the PKI was restored from a backup, and cannot "
                    "tell whether it was used; get a new token",
                )
            if used and known_key == keys.public_pem(key):
                return chain
            if used:
                raise Refused(Reason.TOKEN, "the enrolment token has been used already")
            if now >= expires:
                raise Refused(Reason.TOKEN, f"the enrolment token expired at {moment(expires)}")
            # Of a vehicle's certificates, the one that starts last counts.
            start = max(start_of(now), _start(chain) + 1)
            chain = self.credential.issue(Subject(Role.VEHICLE, name), key, start, now + 15 * YEAR)
            self.store.run(
                "UPDATE vehicles SET key = ?, chain = ?, token_used = 1 WHERE name = ?",
                *(keys.public_pem(key), chain, name),
            )
            return chain

    def recognise(self, vehicle: Identity, chain: str) -> None:
        """Take back an enrolment that a restore lost. The vehicle's certificate proves it."""
        name, query = vehicle.subject.name, "SELECT chain FROM vehicles WHERE name = ?"
        if self.store.one(query, name) == chain:
            return
        with self.store.transaction():
            if _start(chain) > _start(self.store.one(query, name)):
                self.store.run(
                    "INSERT INTO vehicles (name, key, chain) VALUES (?, ?, ?) "
                    "ON CONFLICT (name) DO UPDATE SET key = excluded.key, chain = excluded.chain",
                    *(name, keys.public_pem(vehicle.key), chain),
                )

    def suspend_tokens(self) -> None:
        """Make the open tokens of a copy unusable, since the original may yet take them."""
        self._change_tokens(_Token.OPEN, _Token.IN_BACKUP)

    def settle_tokens(self, keep: bool) -> list[str]:
        """Open the suspended tokens again, or make them void. Returns their vehicles."""
        query = "SELECT name FROM vehicles WHERE token_used = ? ORDER BY name"
        names = [name for (name,) in self.store.run(query, _Token.IN_BACKUP)]
        self._change_tokens(_Token.IN_BACKUP, _Token.OPEN if keep else _Token.VOID)
        return names

    def _change_tokens(self, old: _Token, new: _Token) -> None:
        self.store.run("UPDATE vehicles SET token_used = ? WHERE token_used = ?", new, old)

    def ticket(self, vehicle: Identity, request: TicketRequest, now: float) -> Signed:
        """A ticket, unless the vehicle is out or has another for that slot."""
        name, current = vehicle.subject.name, int(now // self.lifetime)
        if not current <= request.slot <= current + SLOTS_AHEAD:
            raise Refused(
                Reason.EXPIRED, f"tickets are for the current slot and the next {SLOTS_AHEAD}"
            )
        link, store = self.link(name, request.campaign), self.store
        with store.transaction():
            query = "SELECT revoked FROM vehicles WHERE name = ? AND key = ?"
            if (state := store.one(query, name, keys.public_pem(vehicle.key))) is None:
                raise Refused(Reason.TOKEN, "this long-term key is not enrolled; get a new token")
            State(state).check()
            store.run("DELETE FROM tickets WHERE link = ? AND slot < ?", link, current - 1)
            self.add_link(name, request.campaign)
            row = (link, request.slot, request.nonce)
            store.run("INSERT OR IGNORE INTO tickets VALUES (?, ?, ?)", *row)
            if not store.one("SELECT 1 FROM tickets WHERE (link, slot, nonce) = (?, ?, ?)", *row):
                raise Refused(
                    Reason.SECOND_IDENTITY,
                    "this vehicle already has a pseudonym for the time up to "
                    f"{moment((request.slot + 1) * self.lifetime)}, and gets no second one",
                )
        ticket = Ticket(campaign=request.campaign, slot=request.slot, link=link)
        return sign(self.credential, ticket)

    def vehicles(self) -> dict[str, str]:
        """Each vehicle's state: invited, needs a token, enrolled, revoked or retired."""
        query = (
            "SELECT name, revoked, key, token_used = ? AND token_expires > ? FROM vehicles "
            "ORDER BY name"
        )
        states = {}
        for name, state, key, invited in self.store.run(query, _Token.OPEN, time.time()):
            admitted = "enrolled" if key else "invited" if invited else NEEDS_TOKEN
            states[name] = State(state).name.lower() if state else admitted
        return states

    def link(self, name: str, campaign: str) -> str:
        """What stands for a vehicle in the tickets of one campaign."""
        return self.store.keyed_hash(f"{campaign}:{name}")

    def add_link(self, name: str, campaign: str) -> None:
        """Note that a vehicle takes part in a campaign."""
        row = self.link(name, campaign), name, campaign
        self.store.run("INSERT OR IGNORE INTO links VALUES (?, ?, ?)", *row)

    def vehicle_of(self, link: str | None) -> str | None:
        """The LTCA's half of a resolution."""
        return self.store.one("SELECT vehicle FROM links WHERE link = ?", link)

    def set_state(self, name: str, state: State) -> list[tuple[str, str]]:
        """Stop or resume a vehicle's tickets. Returns its (campaign, link) pairs."""
        self.store.run(
            "INSERT INTO vehicles (name, revoked) VALUES (?, ?) "
            "ON CONFLICT (name) DO UPDATE SET revoked = excluded.revoked",
            *(name, state),
        )
        return self.store.run("SELECT campaign, link FROM links WHERE vehicle = ?", name)


def _start(chain: str | None) -> float:
    return leaf_of(chain).not_valid_before_utc.timestamp() if chain else 0


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
