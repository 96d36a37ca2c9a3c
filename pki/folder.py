"""The PKI's folder: making it, opening it, handing out credentials, and copying it."""

import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from defend_common.config import validate
from defend_common.errors import InputError
from pki import keys, ltca, pca, ra
from pki.address import join_address
from pki.certificates import (
    DAY,
    YEAR,
    Credential,
    Role,
    Subject,
    check_name,
    host_name,
    self_signed,
    start_of,
)
from pki.crl import Crl
from pki.files import private_folder, write_private
from pki.holder import ROOT, Holder, read_facts, write_facts
from pki.store import Store
from pki.trust import Trust

_FACTS = "pki.json"
_KEY = "credential.pem"
_STORE = "store.sqlite"
_SCHEMAS = {Role.LTCA: ltca.SCHEMA, Role.PCA: pca.SCHEMA, Role.RA: ra.SCHEMA}


class PkiSettings(BaseModel):
    """What is fixed when a PKI is made."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    hosts: tuple[str, ...] = Field(("localhost", "127.0.0.1"), min_length=1)
    """The names under which vehicles and servers reach the PKI. Credentials carry the first."""
    port: int = Field(9443, ge=1, le=65535)
    lifetime: int = Field(600, ge=2, le=30 * DAY)
    """Seconds that a pseudonym lasts."""
    crl_lifetime: int = Field(3600, ge=2, le=30 * DAY)
    """Seconds after which a CRL is stale, and a server that gets no newer one admits nobody."""

    @field_validator("hosts")
    @classmethod
    def _check_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(host_name(host).value) for host in hosts)

    @property
    def address(self) -> str:
        """Where the PKI is reached."""
        return join_address(self.hosts[0], self.port)


class Pki:
    """The three authorities of one folder. The root's key is not needed after `create`."""

    def __init__(self, folder: Path) -> None:
        self.folder, facts = folder, read_facts(folder / _FACTS, "defend pki init")
        self.settings = settings = validate(PkiSettings, facts, str(folder / _FACTS))
        self.trust = Trust.load(folder / ROOT)

        def parts(role: Role) -> tuple[Credential, Store]:
            home = folder / role.lower()
            return Credential.load(home / _KEY), Store(home / _STORE)

        self.ltca = ltca.Ltca(*parts(Role.LTCA), settings.lifetime)
        self.pca = pca.Pca(*parts(Role.PCA), self.trust, settings.lifetime, settings.crl_lifetime)
        self.ra = ra.Ra(*parts(Role.RA), self.ltca, self.pca)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for authority in (self.ltca, self.pca, self.ra):
            authority.store.close()

    @classmethod
    def create(cls, folder: Path, settings: PkiSettings) -> Self:
        """Make a root and its three authorities, each with its own key and store."""
        name = f"DEFEND {secrets.token_hex(4)}"
        with _new_folder(folder):
            root = self_signed(Subject(Role.ROOT, name), 25 * YEAR)
            root.save(private_folder(folder / "root") / _KEY)
            write_private(folder / ROOT, root.chain)
            for role, schema in _SCHEMAS.items():
                home = private_folder(folder / role.lower())
                root.certify(Subject(role, name), 25 * YEAR - DAY).save(home / _KEY)
                Store.create(home / _STORE, schema)
            write_facts(folder / _FACTS, settings.model_dump())
        return cls(folder)

    def invite(self, name: str, out: Path, days: float = ltca.TOKEN_DAYS) -> Holder:
        """Write the folder with which a vehicle enrols. The vehicle makes its own keys."""
        holder = self._holder(out, Role.VEHICLE, name)
        with self.ltca.store.transaction():
            write_private(holder.token_file, self.ltca.invite(name, time.time(), days) + "\n")
        return holder

    def invite_all(self, names: Sequence[str], out: Path, days: float) -> list[str]:
        """Write `out/NAME` for each vehicle that is new or needs a token. Returns those."""
        states = self.ltca.vehicles()
        spellings = {name.lower(): name for name in states}
        for name in names:
            # A new spelling would be a new vehicle, with no rating and no revocation.
            if name not in states and name.lower() in spellings:
                raise InputError(f"{name} is known as {spellings[name.lower()]}; spell it so")
        due = [name for name in names if states.get(name, ltca.NEEDS_TOKEN) == ltca.NEEDS_TOKEN]
        for name in due:
            self.invite(name, private_folder(out) / name, days)
        return due

    def certify_server(self, name: str, hosts: Sequence[str], out: Path, days: float) -> Holder:
        """Write a server's credentials, or renew them. The key stays unless it is revoked."""
        names = [str(host_name(host).value) for host in hosts]
        unchecked = Holder(out, self.trust, self.settings.address)
        key, revoked = keys.new_key(), self.ra.revoked_servers().get(name, 0)
        if unchecked.credential_file.exists():
            old = unchecked.credential()
            identity = self.trust.identify(old.chain, Role.SERVER)
            names = names or list(identity.subject.hosts)
            key = old.key if identity.start > revoked else key
        if not names:
            raise InputError("give at least one host name under which vehicles reach the server")
        holder, now = self._holder(out, Role.SERVER, name), time.time()
        subject, start = Subject(Role.SERVER, name, hosts=names), max(start_of(now), revoked + 1)
        chain = self.ra.credential.issue(subject, key.public_key(), start, now + days * DAY)
        Credential(key, chain).save(holder.credential_file)
        return holder

    def copy_to(self, target: Path) -> None:
        """Write a backup, also while this PKI is served. It is a whole PKI folder."""
        with _new_folder(target), self.ra.store.transaction(), Pki(self.folder) as reader:
            for key in sorted(self.folder.glob(f"*/{_KEY}")):
                home = private_folder(target / key.parent.name)
                write_private(home / _KEY, key.read_bytes())
            # The PCA goes first, so that the copy can resolve each of its tags.
            for store in (reader.pca.store, reader.ltca.store, reader.ra.store):
                store.copy_to(target / store.path.relative_to(self.folder))
            with closing(Store(target / reader.ltca.store.path.relative_to(self.folder))) as copy:
                replace(reader.ltca, store=copy).suspend_tokens()
            for name in (ROOT, _FACTS):
                write_private(target / name, (self.folder / name).read_bytes())

    @classmethod
    def restore(cls, backup: Path, folder: Path, crls: Sequence[Path] = ()) -> Self:
        """Make a PKI from a backup, which is only read, and the decisions in later CRLs.

        The backup's open tokens stay suspended until `ltca.settle_tokens`.
        """
        read_facts(backup / _FACTS, "defend pki backup")
        later = [Crl.read(path, Trust.load(backup / ROOT)) for path in crls]
        patterns = ROOT, _FACTS, f"*/{_KEY}", f"*/{_STORE}", f"*/{_STORE}-wal"
        files = [file for pattern in patterns for file in backup.glob(pattern)]
        with _new_folder(folder):
            for file in files:
                target = folder / file.relative_to(backup)
                write_private(private_folder(target.parent) / target.name, file.read_bytes())
            with cls(folder) as pki:
                for authority in pki.ltca, pki.pca, pki.ra:
                    authority.store.check()
                pki.ltca.suspend_tokens()
                for crl in later:
                    pki.ra.recover(crl)
        return cls(folder)

    def _holder(self, out: Path, role: Role, name: str) -> Holder:
        return Holder.create(out, role, check_name(name), self.trust, self.settings.address)


@contextmanager
def _new_folder(folder: Path) -> Iterator[None]:
    """Fill a folder that is missing or empty, and empty it again on failure."""
    if any(private_folder(folder).iterdir()):
        raise InputError(f"{folder} is not empty, and a PKI is never overwritten")
    try:
        yield
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
