"""Issuing certificates, and keeping a key together with its chain."""

import ipaddress
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from defend_common.errors import InputError
from pki import keys
from pki.files import write_private

DAY = 86_400
YEAR = 365 * DAY


class Role(StrEnum):
    """What a certificate is for. It is the organisational unit of the subject."""

    ROOT = "root"
    LTCA = "LTCA"
    PCA = "PCA"
    RA = "RA"
    VEHICLE = "long-term"
    PSEUDONYM = "pseudonym"
    SERVER = "server"
    ENDPOINT = "endpoint"  # TLS of the PKI's own port, or of a port on loopback


ISSUERS = {
    **dict.fromkeys((Role.ROOT, Role.LTCA, Role.PCA, Role.RA), Role.ROOT),
    Role.VEHICLE: Role.LTCA,
    Role.PSEUDONYM: Role.PCA,
    Role.SERVER: Role.RA,
    Role.ENDPOINT: Role.RA,
}


@dataclass(frozen=True)
class Subject:
    """Whom a certificate is for."""

    role: Role
    name: str
    """For a pseudonym, its link tag."""
    campaign: str = ""
    hosts: Sequence[str] = ()


@dataclass(frozen=True)
class Credential:
    """A private key, and PEM text with its certificate and then that of its authority."""

    key: keys.PrivateKey
    chain: str

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        try:
            text = path.read_text()
            chain = x509.load_pem_x509_certificates(text.encode())
            return cls(keys.load_key(text), "".join(map(to_pem, chain)))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} must hold a private key and its certificates") from error

    def save(self, path: Path) -> None:
        """Write key and chain to one file, so that they are replaced together."""
        write_private(path, keys.private_pem(self.key) + self.chain)

    @cached_property
    def certificate(self) -> x509.Certificate:
        """The certificate of the key."""
        return leaf_of(self.chain)

    @property
    def tls_pair(self) -> tuple[bytes, bytes]:
        """Key and chain as gRPC takes them."""
        return keys.private_pem(self.key).encode(), self.chain.encode()

    def issue(self, subject: Subject, key: keys.PublicKey, start: float, end: float) -> str:
        """The chain of a new certificate that is valid from `start` up to, but not at, `end`."""
        builder = _builder(subject, key, start, end).issuer_name(self.certificate.subject)
        identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        pem = to_pem(builder.add_extension(identifier, False).sign(self.key, hashes.SHA256()))
        return pem if ISSUERS[subject.role] == Role.ROOT else pem + self.chain

    def certify(
        self, subject: Subject, seconds: float, key: keys.PrivateKey | None = None
    ) -> "Credential":
        """A credential for `key`, or for a fresh one, that lasts `seconds` from now."""
        key = key or keys.new_key()
        return Credential(key, self.issue(subject, key.public_key(), *from_now(seconds)))


def self_signed(subject: Subject, seconds: float) -> Credential:
    """A fresh key that vouches for itself."""
    key = keys.new_key()
    builder = _builder(subject, key.public_key(), *from_now(seconds)).issuer_name(_name(subject))
    return Credential(key, to_pem(builder.sign(key, hashes.SHA256())))


def from_now(seconds: float) -> tuple[float, float]:
    """The validity of a certificate that lasts `seconds`."""
    return start_of(time.time()), time.time() + seconds


def start_of(issued: float) -> int:
    """Validity begins a day early, so that a slow clock gets to a message about the clock."""
    return int(issued) - DAY


def leaf_of(chain: str) -> x509.Certificate:
    """The first certificate in PEM text."""
    return x509.load_pem_x509_certificate(chain.encode())


def to_pem(certificate: x509.Certificate) -> str:
    """A certificate as text."""
    return certificate.public_bytes(keys.PEM).decode()


def moment(seconds: float) -> datetime:
    """A Unix time, to the second."""
    return datetime.fromtimestamp(int(seconds), UTC)


def subject_of(certificate: x509.Certificate) -> Subject:
    """The subject that a certificate of this PKI was issued with."""
    parts = {attribute.oid: str(attribute.value) for attribute in certificate.subject}
    names = (e.value for e in certificate.extensions)
    hosts = [str(n.value) for e in names if isinstance(e, x509.SubjectAlternativeName) for n in e]
    return Subject(
        Role(parts.get(NameOID.ORGANIZATIONAL_UNIT_NAME, "")),
        parts.get(NameOID.USER_ID, ""),
        parts.get(NameOID.ORGANIZATION_NAME, ""),
        tuple(hosts),
    )


def check_name(name: str) -> str:
    """Return the name of a vehicle or server, if it is safe in file names, logs and tables."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise InputError(
            f"{name[:80]!r} is no valid name: use up to 64 letters, digits, dots, hyphens and "
            "underscores, and begin with a letter or digit"
        )
    return name


def host_name(host: str) -> x509.GeneralName:
    """A DNS name or an IP address as a certificate holds it."""
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9_]([A-Za-z0-9._-]{0,251}[A-Za-z0-9])?", host):
            raise InputError(
                f"{host!r} must be a DNS name or an IP address, with no port"
            ) from None
        return x509.DNSName(host)


def _name(subject: Subject) -> x509.Name:
    # The name is no common name, which TLS libraries would take for a host name.
    parts = {
        NameOID.ORGANIZATION_NAME: subject.campaign,
        NameOID.ORGANIZATIONAL_UNIT_NAME: subject.role.value,
        NameOID.USER_ID: subject.name,
    }
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items() if value])


def _builder(
    subject: Subject, key: keys.PublicKey, start: float, end: float
) -> x509.CertificateBuilder:
    authority = ISSUERS[subject.role] == Role.ROOT
    depth = int(subject.role == Role.ROOT) if authority else None
    usage = x509.KeyUsage(True, False, False, False, False, authority, authority, False, False)
    builder = (
        x509.CertificateBuilder()
        .subject_name(_name(subject))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(moment(start))
        .not_valid_after(moment(end - 1))  # X.509 counts the last second in
        .add_extension(x509.BasicConstraints(authority, depth), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), False)
    )
    if subject.hosts:
        names = x509.SubjectAlternativeName(map(host_name, subject.hosts))
        builder = builder.add_extension(names, False)
    if authority:
        return builder
    purpose = ExtendedKeyUsageOID.SERVER_AUTH if subject.hosts else ExtendedKeyUsageOID.CLIENT_AUTH
    return builder.add_extension(x509.ExtendedKeyUsage([purpose]), False)
