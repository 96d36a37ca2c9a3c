"""Writing files so that a crash or a full disk leaves the old content or the new, never a part."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which then takes the place of `path`."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        yield partial
        _sync(partial)
        partial.replace(path)
        _sync(path.parent)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Replace `path` with `data`."""
    with replacing(path) as partial:
        partial.write_bytes(data)


def copy_file(source: Path, path: Path) -> None:
    """Replace `path` with a copy of `source`."""
    with replacing(path) as partial:
        shutil.copyfile(source, partial)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    """Replace `path` with `value` as JSON."""
    write_bytes(path, json.dumps(value, indent=indent).encode() + b"\n")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
