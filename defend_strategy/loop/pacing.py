"""Keeping silent clients from holding up rounds, without handing the rounds to fast ones.

A round may end without clients that are overdue, and a client that keeps missing is skipped for
a while. An attacker can answer at once, so both together leave out at most a fifth of the clients
for being slow: attackers below two fifths then stay a minority of the replies.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass

SLOWDOWN = 3
"""A client may take this many times as long as the round's slowest reply. Each miss doubles it."""
MIN_SECONDS = 5.0
"""No client is overdue sooner."""
SKIPPED_ROUNDS = 16
"""Rounds that a client sits out after its second miss in a row. Each further miss doubles them."""
_MAX_DOUBLINGS = 10
log = logging.getLogger("defend")


@dataclass
class _Record:
    seconds: float = 0.0
    """How long the client's latest reply took."""
    misses: int = 0
    """Deadlines missed since then."""
    silent: bool = False
    """Whether one of them was the whole timeout, which no other client can shorten."""
    skipped_until: int = 0


class Pacing:
    """Learns how long clients take. Time is an argument; nothing here reads a clock."""

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._skipped_share = 0.0

    def skipped(self, number: int, eligible: Collection[str], needed: int) -> set[str]:
        """The clients that sit out round `number`. At least `needed` of `eligible` remain."""
        due = []
        for client, record in self._records.items():
            if record.skipped_until >= number and client not in eligible:
                record.skipped_until = 0  # it may come back from a restart or a tunnel
            elif record.skipped_until >= number:
                due.append(client)
        due.sort(key=lambda client: (-self._records[client].misses, client))
        silent = [client for client in due if self._records[client].silent]
        slow = [client for client in due if not self._records[client].silent]
        slow = slow[: _fifth(len(eligible))]
        self._skipped_share = len(slow) / max(1, len(eligible))
        return set([*silent, *slow][: max(0, len(eligible) - needed)])

    def may_end(
        self, replied: Mapping[str, float], awaited: Mapping[str, float], needed: int
    ) -> bool:
        """Whether a round can do without the awaited replies.

        Both mappings give the seconds that each client has spent on the round, transfers aside.
        """
        cohort = len(replied) + len(awaited)
        records = {client: self._records.get(client, _Record()) for client in awaited}
        spare = _fifth(cohort) - int(self._skipped_share * cohort)
        if len(replied) < max(1, needed) or sum(not r.silent for r in records.values()) > spare:
            return False
        common = SLOWDOWN * max(replied.values())
        return all(
            awaited[client] > max(MIN_SECONDS, common * _doubled(record.misses), 2 * record.seconds)
            for client, record in records.items()
        )

    def note(
        self, number: int, replied: Mapping[str, float], missed: Collection[str], timed_out: bool
    ) -> None:
        """Learn from round `number`, which ran to its timeout or was ended by `may_end`."""
        self._records |= {client: _Record(seconds) for client, seconds in replied.items()}
        for client in missed:
            record = self._records.setdefault(client, _Record())
            record.misses += 1
            record.silent |= timed_out
            if record.misses > 1:
                record.skipped_until = number + SKIPPED_ROUNDS * _doubled(record.misses - 2)
                log.warning(
                    "Client %s missed %d deadlines in a row, and is skipped through round %d",
                    *(client, record.misses, record.skipped_until),
                )


def _fifth(count: int) -> int:
    return max(1, count // 5)


def _doubled(times: int) -> int:
    return 1 << min(times, _MAX_DOUBLINGS)
