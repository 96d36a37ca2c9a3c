"""Revoked server certificates, as the PKI and each vehicle check them.

The RA keeps no list of the certificates that it issued, and a renewal keeps the key. So it revokes
all certificates of a server's name up to a time.
"""

from collections.abc import Mapping

from cryptography import x509
from filelock import FileLock

from pki.certificates import moment, subject_of
from pki.client import PkiClient
from pki.errors import Reason, Refused
from pki.holder import Holder, read_facts, write_facts
from pki.trust import Identity


def check_server(revoked: Mapping[str, int], name: str, start: float) -> None:
    """Refuse a certificate, valid from `start`, if `revoked` has that time or a later one."""
    if name in revoked and start <= revoked[name]:
        raise Refused(
            Reason.SERVER_REVOKED,
            f"the certificate of the server {name!r} (valid from {moment(start)}) is revoked; "
            "the server needs a new one from `defend pki server`",
        )


class ServerRevocations:
    """What a vehicle has heard from the RA. It forgets nothing, even if a restored PKI does."""

    def __init__(self, holder: Holder) -> None:
        self._holder, self._path = holder, holder.folder / "revoked-servers.json"

    def refresh(self) -> None:
        """Ask the PKI, and store what is new."""
        with PkiClient(self._holder.pki, self._holder.trust) as pki:
            news = pki.revoked_servers()
        if not news:
            return
        with FileLock(self._path.with_name(".revoked-servers.lock")):
            known = self._stored()
            if later := {name: at for name, at in news.items() if at > known.get(name, 0)}:
                write_facts(self._path, {"servers": known | later})

    def check(self, server: x509.Certificate | Identity) -> None:
        """Refuse a server's certificate that is on the stored list."""
        if isinstance(server, Identity):
            name, start = server.subject.name, server.start
        else:
            name, start = subject_of(server).name, server.not_valid_before_utc.timestamp()
        check_server(self._stored(), name, start)

    def _stored(self) -> dict[str, int]:
        return read_facts(self._path, "defend vehicle")["servers"] if self._path.exists() else {}
