"""Network addresses as people write them."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from defend_common.errors import InputError


def split_address(address: str) -> tuple[str, int]:
    """The host and port of HOST:PORT."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"{address!r} must be HOST:PORT, such as example.org:8443 or [::1]:8443")


def join_address(host: str, port: int) -> str:
    """HOST:PORT."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


Address = Annotated[str, AfterValidator(lambda text: join_address(*split_address(text)))]
