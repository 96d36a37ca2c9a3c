"""The SQLite store of one authority."""

import hmac
import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from defend_common.errors import InputError, Unavailable

FORMAT = 1


class DamagedStore(InputError):
    """The file is no sound database."""


class Store:
    """A database that threads and processes share. A committed change is on the disk."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path} is missing; restore the PKI from a backup")
        self.path, self._lock = path, threading.RLock()
        if not os.access(path, os.R_OK | os.W_OK):
            raise InputError(f"this user cannot write {path}; run this as the PKI's user")
        self._db = sqlite3.connect(path, 30, isolation_level=None, check_same_thread=False)
        if (found := self.one("PRAGMA user_version")) != FORMAT:
            raise InputError(f"{path} has format {found}, and this release reads format {FORMAT}")
        self.run("PRAGMA journal_mode = WAL")
        self.run("PRAGMA synchronous = FULL")
        self._secret: bytes = self.one("SELECT value FROM secret")

    @staticmethod
    def create(path: Path, schema: str) -> None:
        """Make an empty store with a secret of its own."""
        path.touch(0o600, exist_ok=False)
        with closing(sqlite3.connect(path)) as db, db:
            db.executescript(
                f"BEGIN; {schema} CREATE TABLE secret (value BLOB); PRAGMA user_version = {FORMAT};"
            )
            db.execute("INSERT INTO secret VALUES (?)", [secrets.token_bytes(32)])

    def keyed_hash(self, text: str) -> str:
        """A hash that only the holder of this store can compute."""
        return self.key(text)[:16].hex()

    def key(self, purpose: str) -> bytes:
        """A 256-bit key that only the holder of this store can compute."""
        return hmac.digest(self._secret, purpose.encode(), "sha256")

    def run(self, statement: str, *values: object) -> list[Any]:
        """Execute a statement, and return its rows."""
        with self._lock:
            try:
                return self._db.execute(statement, values).fetchall()
            except sqlite3.OperationalError as error:
                raise Unavailable(f"{self.path}: {error}") from error
            except sqlite3.DatabaseError as error:
                raise DamagedStore(f"{self.path}: {error}; restore a sound backup") from error

    def one(self, statement: str, *values: object) -> Any:
        """The first value that a query gives, or None."""
        rows = self.run(statement, *values)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Keep all other writers out, and commit everything or nothing."""
        with self._lock:
            self.run("BEGIN IMMEDIATE")
            try:
                yield
                self.run("COMMIT")
            finally:
                self._db.rollback()

    def check(self) -> None:
        """Read the whole store, and refuse it if it is damaged."""
        if (finding := self.one("PRAGMA integrity_check")) != "ok":
            raise DamagedStore(f"{self.path} is damaged: {finding}")

    def copy_to(self, path: Path) -> None:
        """Write a consistent copy, even while the store is in use."""
        path.touch(0o600, exist_ok=False)
        self.run("VACUUM INTO ?", str(path))

    def close(self) -> None:
        """Release the file."""
        self._db.close()
