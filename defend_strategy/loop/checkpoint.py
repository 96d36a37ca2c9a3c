"""The Strategy's state as one file: a NumPy archive with a JSON header, and no pickle."""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from defend_strategy.interface import SetupError, State

VERSION = 1


def write_states(path: str | os.PathLike[str], states: Mapping[str, State]) -> None:
    """Replace the file at `path` atomically."""
    parts = {part: [state.values, list(state.arrays)] for part, state in states.items()}
    header = json.dumps({"version": VERSION, "parts": parts}).encode()
    arrays = [array for state in states.values() for array in state.arrays.values()]
    partial = Path(f"{os.fspath(path)}.partial")
    with partial.open("wb") as file:
        np.savez(file, *arrays, header=np.frombuffer(header, np.uint8))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read_states(path: str | os.PathLike[str]) -> dict[str, State]:
    """What `write_states` wrote."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["version"] != VERSION:
                raise ValueError(f"its version is {header['version']}, not {VERSION}")
            arrays = iter([archive[f"arr_{at}"] for at in range(len(archive) - 1)])
            return {
                part: State(values, {name: next(arrays) for name in names})
                for part, (values, names) in header["parts"].items()
            }
    except (ValueError, KeyError, TypeError, StopIteration, zipfile.BadZipFile) as error:
        raise SetupError(f"{os.fspath(path)} is no state that Defend can load: {error}") from error
