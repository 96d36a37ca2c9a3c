"""The pieces in which large things cross a vehicle's link, and the time that they take."""

from pydantic import BaseModel, Field

SLOWEST_RATE = 8_000
"""Bytes a second. A slower transfer is credited only the time that it would take at this rate."""
DELAY_SECONDS = 5
"""Credited beyond that, because on a distant link the small objects cost round trips, not bytes."""
STALL_SECONDS = 20
"""The most that is credited for the time from one piece to the next."""
OVERTIME_SECONDS = 2 * 3600
"""The longest that a finished server stays on, past `linger`, for downloads under way."""


def closing_time(finished: float, linger: float, last_download: float) -> float:
    """When a server that has finished stops. A vehicle on a slow link gets to end its download."""
    planned = finished + linger
    return min(max(planned, last_download + min(linger, 60)), planned + OVERTIME_SECONDS)


class Piece(BaseModel):
    """The metadata that `fleet_api.OFFSET_HEADER` and `SIZE_HEADER` describe."""

    offset: int = Field(0, ge=0)
    size: int | None = Field(None, ge=0)

    def of(self, whole: bytes) -> bytes:
        """The bytes that a download asks for."""
        return whole[self.offset : None if self.size is None else self.offset + self.size]


class TransferClock:
    """Times one transfer. Stalling, crawling and repeating earn a vehicle little time."""

    def __init__(self) -> None:
        self._bytes, self._seconds = 0, 0.0
        self._last_piece: float | None = None

    def advance(self, now: float, moved: int, more: bool) -> None:
        """Note that `moved` distinct bytes have crossed so far, and whether `more` are to come."""
        self._seconds += self._since_last_piece(now)
        self._bytes = max(self._bytes, moved)
        self._last_piece = now if more else None

    def seconds(self, now: float) -> float:
        """The time that the transfer has taken up to `now`."""
        most = DELAY_SECONDS + self._bytes / SLOWEST_RATE
        return min(self._seconds + self._since_last_piece(now), most)

    def _since_last_piece(self, now: float) -> float:
        return 0 if self._last_piece is None else min(now - self._last_piece, STALL_SECONDS)
