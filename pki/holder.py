"""The credentials folder that the PKI's operator hands to a vehicle or a server."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from defend_common.errors import InputError
from pki.certificates import Credential, Role
from pki.files import private_folder, write_private
from pki.trust import Trust

FORMAT = 1
ROOT = "root.pem"
_FACTS = "credentials.json"
_COMMANDS = {Role.VEHICLE: "defend pki enroll", Role.SERVER: "defend pki server"}


def read_facts(path: Path, made_by: str) -> dict[str, Any]:
    """The JSON object that describes a folder, if this release knows its format."""
    if not path.is_file():
        raise InputError(f"{path.parent} has no {path.name}; `{made_by}` makes such a folder")
    try:
        facts = json.loads(path.read_bytes())
        found = facts.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from error
    if found != FORMAT:
        raise InputError(f"{path} has format {found}, and this release reads format {FORMAT}")
    return facts


def write_facts(path: Path, facts: dict[str, Any]) -> None:
    """Write what `read_facts` reads."""
    write_private(path, json.dumps({"format": FORMAT, **facts}, indent=2) + "\n")


@dataclass(frozen=True)
class Holder:
    """A folder with the root certificate, the PKI's address and its holder's credential."""

    folder: Path
    trust: Trust
    pki: str

    @classmethod
    def create(cls, folder: Path, role: Role, name: str, trust: Trust, pki: str) -> Self:
        """Make the folder, or accept it if it is already this holder's."""
        if (folder / _FACTS).exists():
            facts = read_facts(folder / _FACTS, _COMMANDS[role])
            same_root = Trust.load(folder / ROOT).pem == trust.pem
            if (facts["role"], facts["name"]) != (role, name) or not same_root:
                whose = facts["name"] if same_root else "another PKI"
                raise InputError(f"{folder} holds credentials of {whose}; choose a new folder")
        write_private(private_folder(folder) / ROOT, trust.pem)
        write_facts(folder / _FACTS, {"role": role, "name": name, "pki": pki})
        return cls(folder, trust, pki)

    @classmethod
    def open(cls, folder: Path, role: Role, pki: str | None = None) -> Self:
        """Read the folder. `pki` replaces the address in it."""
        facts = read_facts(folder / _FACTS, _COMMANDS[role])
        if facts.get("role") != role:
            raise InputError(f"{folder} holds other credentials than `{_COMMANDS[role]}` makes")
        return cls(folder, Trust.load(folder / ROOT), pki or facts["pki"])

    @property
    def credential_file(self) -> Path:
        """A server's key and chain, or a vehicle's long-term ones once it has enrolled."""
        return self.folder / "credential.pem"

    @property
    def token_file(self) -> Path:
        """A vehicle's one-time token, until it has enrolled."""
        return self.folder / "token"

    def credential(self) -> Credential:
        """Read the credential anew, so that a renewal takes effect at once."""
        return Credential.load(self.credential_file)
