"""Checking certificates and signed messages against the root."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Self, TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from pydantic import BaseModel, ValidationError

from defend_common.errors import InputError
from pki import keys
from pki.certificates import ISSUERS, Credential, Role, Subject, moment, subject_of, to_pem
from pki.errors import Reason, Refused
from pki.messages import Signed

Body = TypeVar("Body", bound=BaseModel)


def sign(credential: Credential, body: BaseModel) -> Signed:
    """Sign a message. Its `kind` field keeps the signature from serving another purpose."""
    text = body.model_dump_json()
    signature = b64encode(keys.sign(credential.key, text.encode())).decode()
    return Signed(body=text, signature=signature, chain=credential.chain)


@dataclass(frozen=True)
class Identity:
    """A certificate that leads to the root. It is valid from `start` up to, but not at, `end`."""

    subject: Subject
    key: keys.PublicKey
    serial: int
    start: float
    end: float

    def check_time(self, now: float) -> None:
        """Refuse a certificate that is not valid at `now`."""
        what = f"the {self.subject.role} certificate"
        if now >= self.end:
            raise Refused(Reason.EXPIRED, f"{what} expired at {moment(self.end)}")
        if now < self.start:
            raise Refused(Reason.EXPIRED, f"{what} is not valid before {moment(self.start)}")


class Trust:
    """What follows from one root certificate."""

    def __init__(self, root: x509.Certificate) -> None:
        self.root, self.pem = root, to_pem(root)
        self._follow = lru_cache(maxsize=8192)(self._follow_chain)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Trust the certificate in a PEM file."""
        try:
            return cls(x509.load_pem_x509_certificate(path.read_bytes()))
        except ValueError as error:
            raise InputError(f"{path} holds no PEM certificate") from error

    def identify(self, chain: str, role: Role) -> Identity:
        """Whom a chain stands for, if this PKI issued it for `role`. Time is not checked."""
        identity = self._follow(chain)
        if (actual := identity.subject.role) != role:
            raise Refused(Reason.ROLE, f"a {role} certificate is required, not a {actual} one")
        return identity

    def open(self, signed: Signed, form: type[Body], role: Role) -> tuple[Body, Identity]:
        """The message and its signer, who must have `role`. Time is not checked."""
        signer = self.identify(signed.chain, role)
        try:
            keys.verify(signer.key, b64decode(signed.signature), signed.body.encode())
            return form.model_validate_json(signed.body), signer
        except ValidationError:
            raise Refused(Reason.MALFORMED, f"the signed text is no {form.__name__}") from None

    def _follow_chain(self, pem: str) -> Identity:
        try:
            chain = x509.load_pem_x509_certificates(pem.encode())
            leaf, subject = chain[0], subject_of(chain[0])
            direct = ISSUERS[subject.role] == Role.ROOT
            path = [leaf, self.root] if direct else [leaf, chain[1], self.root]
            for certificate, issuer in pairwise(path):
                certificate.verify_directly_issued_by(issuer)
                if subject_of(issuer).role != ISSUERS[subject_of(certificate).role]:
                    raise ValueError("issued by the wrong authority")
        except (ValueError, TypeError, IndexError, InvalidSignature):
            raise Refused(Reason.FOREIGN, "the certificate was not issued by this PKI") from None
        start = max(certificate.not_valid_before_utc.timestamp() for certificate in path)
        end = min(certificate.not_valid_after_utc.timestamp() for certificate in path) + 1
        return Identity(subject, keys.p256(leaf.public_key()), leaf.serial_number, start, end)
