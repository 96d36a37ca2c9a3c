"""The file in which the signed heads of a server's log go to an auditor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from defend_common.errors import InputError
from pki.files import write_private
from pki.messages import Message, Signed


class _File(Message):
    format: Literal[1] = 1
    heads: list[Signed]
    crl: str | None = None


def write_heads(path: Path, heads: Sequence[Signed], crl: str | None = None) -> None:
    """Store heads as JSON, with the campaign's current CRL."""
    write_private(path, _File(heads=list(heads), crl=crl).model_dump_json(indent=2) + "\n")


def read_heads(path: Path) -> list[Signed]:
    """The heads in a file. Their signatures are not checked here."""
    return _read(path).heads


def read_crl(path: Path) -> str | None:
    """The text of the CRL in a file of heads, if it has one. It is not checked here."""
    return _read(path).crl


def _read(path: Path) -> _File:
    try:
        return _File.model_validate_json(path.read_text("utf-8-sig"))
    except (ValidationError, UnicodeError):
        raise InputError(f"{path} is not a file that `defend pki heads` wrote") from None
