"""How a Flower node proves that it holds its key: it signs the time, in three headers."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

from defend_wire.flower import PROOF_HEADERS

_ECDSA = ec.ECDSA(SHA256())


def spelling(key: ec.EllipticCurvePublicKey) -> bytes:
    """A node key as the SuperLink stores it."""
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def make(key: ec.EllipticCurvePrivateKey, now: float) -> dict[str, str]:
    """The headers that prove `key` at the time `now`."""
    moment = datetime.fromtimestamp(now, UTC).isoformat()
    public, signature = spelling(key.public_key()), key.sign(moment.encode(), _ECDSA)
    values = (b64encode(public).decode(), moment, b64encode(signature).decode())
    return dict(zip(PROOF_HEADERS, values, strict=True))


def check(headers: Mapping[str, str]) -> tuple[bytes, float]:
    """The key that the headers prove, and the time that it signed. Raises `ValueError` if none."""
    try:
        public, moment, signature = (headers[name] for name in PROOF_HEADERS)
        key = b64decode(public, validate=True)
        _load(key).verify(b64decode(signature, validate=True), moment.encode(), _ECDSA)
        return key, datetime.fromisoformat(moment).timestamp()
    except (KeyError, OverflowError, UnsupportedAlgorithm, InvalidSignature) as error:
        raise ValueError("no valid proof of a node key") from error


@lru_cache(maxsize=8192)
def _load(pem: bytes) -> ec.EllipticCurvePublicKey:
    key = load_pem_public_key(pem)
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise ValueError("a node key must be a P-256 key")
    # The SuperLink compares bytes, and would take another spelling for another key.
    if spelling(key) != pem:
        raise ValueError("the key is not in its canonical form")
    return key
