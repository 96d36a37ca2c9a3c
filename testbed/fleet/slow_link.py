"""A mobile link on loopback: a TCP proxy with a bandwidth, a delay and outages."""

import math
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Self

from defend_common.processes import LOOPBACK
from pki.address import split_address

_PACKET_BYTES = 4096


@dataclass
class Direction:
    """One direction of the link, which all its connections share."""

    bytes: int = 0
    """How much has crossed."""
    stall_at: float = math.inf
    """The count of bytes from which nothing more crosses, until this is raised."""
    lock: threading.Lock = field(default_factory=threading.Lock)
    free_at: float = 0

    @property
    def is_stalled(self) -> bool:
        return self.bytes >= self.stall_at


class SlowLink:
    """Passes connections to `address` on to `target`, for the length of a `with` block."""

    def __init__(self, target: str, bits_per_second: float = math.inf, delay: float = 0) -> None:
        """`delay` is in seconds, and is added in each direction."""
        self._target, self._rate, self._delay = target, bits_per_second / 8, delay
        self._listener = socket.create_server((LOOPBACK, 0))
        self.address = f"{LOOPBACK}:{self._listener.getsockname()[1]}"
        self.down, self.up = Direction(), Direction()
        self._sockets: list[socket.socket] = []
        self._lost: set[socket.socket] = set()
        self._away = False

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.reset()
        _shut(self._listener)
        for connection in self._listener, *self._sockets:
            connection.close()

    def reset(self) -> None:
        """Break all connections so that both ends notice, and end any stall."""
        for connection in list(self._sockets):
            _shut(connection)
        self.down.stall_at = self.up.stall_at = math.inf

    def enter_tunnel(self) -> None:
        """Lose all connections for good without telling either end, and allow no new ones."""
        self._away = True
        self._lost.update(self._sockets)

    def leave_tunnel(self) -> None:
        """Allow new connections."""
        self._away = False

    def _accept(self) -> None:
        with suppress(OSError):  # the listener is closed
            while True:
                near = self._listener.accept()[0]
                try:
                    if self._away:
                        raise ConnectionRefusedError
                    far = socket.create_connection(split_address(self._target))
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for ends in (near, far, self.up), (far, near, self.down):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._transmit, args=ends, daemon=True).start()

    def _transmit(self, source: socket.socket, target: socket.socket, way: Direction) -> None:
        in_flight: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
        threading.Thread(target=self._deliver, args=(in_flight, target), daemon=True).start()
        with suppress(OSError):
            while (packet := source.recv(_PACKET_BYTES)) and source not in self._lost:
                while way.is_stalled:
                    time.sleep(0.01)
                with way.lock:
                    way.bytes += len(packet)
                    # A late wake-up of this thread must not count as time on the link.
                    begin = max(way.free_at, time.monotonic() - 0.02)
                    sent = way.free_at = begin + len(packet) / self._rate
                _sleep_until(sent)
                in_flight.put((sent + self._delay, packet))
        in_flight.put((0, b""))

    def _deliver(self, in_flight: SimpleQueue[tuple[float, bytes]], target: socket.socket) -> None:
        with suppress(OSError):
            for arrival, packet in iter(in_flight.get, (0, b"")):
                _sleep_until(arrival)
                target.sendall(packet)
        if target not in self._lost:
            _shut(target)


def _sleep_until(moment: float) -> None:
    if (seconds := moment - time.monotonic()) > 0:
        time.sleep(seconds)


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
