"""Memory-mapped tables of rows that are each computed once.

A table is a folder with three files of fixed-size records: `keys`, `rows`, and `sums`, which has
the CRC-32 of each key and its row. A row that fails the check, whether it was damaged or a killed
process left it half written, is computed again.
"""

import logging
import os
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

KEY_BYTES = 16
MISSING = -1
_SUM_BYTES = 4
_FILES = ("rows", "sums", "keys")

Producer = Callable[[list[int]], Iterable[np.ndarray | None]]
log = logging.getLogger("defend")


def cache_folder() -> Path:
    """Where caches live: `$DEFEND_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("DEFEND_CACHE") or user_cache_path("defend"))


def cached_rows(
    name: str, row: np.dtype, keys: Sequence[bytes], produce: Producer
) -> tuple[np.ndarray, np.ndarray]:
    """Return the table `name` and the row number of each key.

    `produce` gets the positions in `keys` that have no intact row, and yields a value of type
    `row` for each, or None, which gives the row number `MISSING`.
    """
    asked = {key: at for at, key in enumerate(keys)}
    with ExitStack() as stack:
        with _locked(name) as folder:
            table = stack.enter_context(_opened(folder, row.itemsize))
        checked = table.intact(asked)  # outside the lock, so that processes do not queue for it
        if len(checked) == len(asked):
            return table.mapped(row), np.array([checked[key] for key in keys], np.int64)
    with _locked(name) as folder, _opened(folder, row.itemsize) as table:
        places = {key: number for number, key in enumerate(table.keys) if key in asked}
        intact = {key: number for key, number in checked.items() if places.get(key) == number}
        intact |= table.intact(places.keys() - intact.keys())
        if damaged := len(places) - len(intact):
            log.warning("Rebuilding %d entries of the cache %s that fail a check", damaged, folder)
        wanted = [at for key, at in asked.items() if key not in intact]
        for at, value in zip(wanted, produce(wanted) if wanted else (), strict=True):
            if value is not None:
                intact[keys[at]] = number = places.get(keys[at], len(table.keys))
                table.write(number, keys[at], value.tobytes())
        return table.mapped(row), np.array([intact.get(key, MISSING) for key in keys], np.int64)


def table_names(prefix: str) -> list[str]:
    """The tables whose names begin with `prefix`."""
    return sorted(path.parent.name for path in cache_folder().glob(f"{prefix}*/rows"))


def keep_only(name: str, keys: Container[bytes]) -> np.ndarray:
    """Remove the rows of all other keys from the disk. Returns the rest, as rows of bytes.

    A process that has the table open keeps reading the old one.
    """
    with _locked(name) as folder:
        size = (folder / "rows").stat().st_size
        count = (folder / "keys").stat().st_size // KEY_BYTES if (folder / "keys").exists() else 0
        # In a torn table this is wrong, so no row passes its check and all are removed.
        row_bytes = max(1, size // max(1, count))
        for file in _FILES:
            (folder / f"{file}.partial").unlink(missing_ok=True)
        with _opened(folder, row_bytes) as old:
            if any(key not in keys for key in old.keys):
                with _opened(folder, row_bytes, ".partial") as new:
                    for number, key in enumerate(old.keys):
                        if key in keys and (value := old.read(number)):
                            new.write(len(new.keys), key, value)
                for file in _FILES:
                    (folder / f"{file}.partial").replace(folder / file)
        with _opened(folder, row_bytes) as table:
            return table.mapped(np.dtype((np.uint8, (row_bytes,))))


class _Table:
    def __init__(self, rows: BinaryIO, sums: BinaryIO, keys: BinaryIO, row_bytes: int) -> None:
        self._rows, self._sums, self._keys, self._row_bytes = rows, sums, keys, row_bytes
        written = keys.read()
        count = min(len(written) // KEY_BYTES, rows.seek(0, os.SEEK_END) // row_bytes)
        for file, size in (rows, row_bytes), (sums, _SUM_BYTES), (keys, KEY_BYTES):
            if file.seek(0, os.SEEK_END) > count * size:
                file.truncate(count * size)
        self.keys = [written[at * KEY_BYTES : (at + 1) * KEY_BYTES] for at in range(count)]

    def read(self, number: int) -> bytes | None:
        """A row, or None if it fails its check."""
        self._rows.seek(number * self._row_bytes)
        self._sums.seek(number * _SUM_BYTES)
        value = self._rows.read(self._row_bytes)
        return value if self._sums.read(_SUM_BYTES) == _checksum(self.keys[number], value) else None

    def intact(self, keys: Container[bytes]) -> dict[bytes, int]:
        """The row number of each of `keys` that passes its check."""
        return {key: at for at, key in enumerate(self.keys) if key in keys and self.read(at)}

    def write(self, number: int, key: bytes, value: bytes) -> None:
        self.keys[number : number + 1] = [key]
        records = (self._rows, value), (self._sums, _checksum(key, value)), (self._keys, key)
        for file, record in records:
            file.seek(number * len(record))
            file.write(record)
            file.flush()

    def mapped(self, row: np.dtype) -> np.ndarray:
        if not self.keys:
            return np.empty(0, row)
        return np.memmap(self._rows, row, "r", shape=(len(self.keys),))


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(_SUM_BYTES)


@contextmanager
def _locked(name: str) -> Iterator[Path]:
    folder = cache_folder() / name
    try:
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(folder / "lock"):
            yield folder
    except OSError as error:
        if error.errno and not error.filename:  # a failed write does not name its file
            error.filename = str(folder)
        raise


@contextmanager
def _opened(folder: Path, row_bytes: int, suffix: str = "") -> Iterator[_Table]:
    with ExitStack() as stack:
        paths = [folder / f"{file}{suffix}" for file in _FILES]
        for path in paths:
            path.open("ab").close()
        rows, sums, keys = (stack.enter_context(path.open("r+b")) for path in paths)
        yield _Table(rows, sums, keys, row_bytes)
