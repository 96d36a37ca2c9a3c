"""The ways in which a check can fail."""

from enum import StrEnum

from defend_common.errors import InputError


class Reason(StrEnum):
    """Why something was refused. Callers branch on it, and metrics use it as a label."""

    BUNDLE = "bundle"
    CAMPAIGN = "campaign"
    CLOCK = "clock"
    EXPIRED = "expired"
    FINISHED = "finished"
    FORBIDDEN = "forbidden"
    FOREIGN = "foreign"
    FORGED = "forged"
    HOST_NAME = "host_name"
    MALFORMED = "malformed"
    NODE_KEY = "node_key"
    NODE_RETIRED = "node_retired"
    NODE_UNKNOWN = "node_unknown"
    OVERSIZED = "oversized"
    RATE = "rate"
    REVOKED = "revoked"
    ROLE = "role"
    SECOND_IDENTITY = "second_identity"
    SERVER_REVOKED = "server_revoked"
    STALE_CRL = "stale_crl"
    TICKET_USED = "ticket_used"
    TLS_VERSION = "tls_version"
    TOKEN = "token"
    UNASKED = "unasked"
    UNKNOWN = "unknown"
    UNREACHABLE = "unreachable"


class Refused(InputError):
    """A check failed. The message tells a person why, and `reason` tells a program."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
