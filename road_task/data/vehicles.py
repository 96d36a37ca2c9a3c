"""A user's own fleet: `vehicles/NAME/CLASS/` beside `validation/CLASS/` and `test/CLASS/`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from road_task.data.listing import TEST, VALIDATION
from road_task.data.sources import Parts, is_clutter
from road_task.data.split_names import split_in
from road_task.errors import TaskError

VEHICLES = "vehicles"


def is_fleet(top_folders: Iterable[str]) -> bool:
    """Whether a data set with these folders at its top has this layout."""
    names = set(top_folders)
    others = {split_in(name)[0] for name in names - {VEHICLES}}
    return VEHICLES in names and bool(others) and others <= {VALIDATION, TEST}


def vehicle_names(data: Path) -> list[str]:
    """The vehicles in the folder `data`, sorted."""
    names = _folders(data / VEHICLES)
    filled = [name for name in _folders(data) if any(map(Path.is_file, (data / name).rglob("*")))]
    if not (names and is_fleet(filled)):
        raise TaskError(
            f"--partition folders needs {data} to be a folder that holds vehicles/NAME/CLASS/, "
            f"validation/CLASS/, test/CLASS/ and no other folder. It has files in: "
            f"{', '.join(filled[:20]) or 'none'}"
        )
    return names


def vehicle_numbers(files: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """The position in `names` of the vehicle whose folder holds each file."""
    numbers: dict[Parts, int] = {(VEHICLES, name): number for number, name in enumerate(names)}
    found = np.array([numbers.get(tuple(file.split("/")[:2]), -1) for file in files])
    if found.min() < 0:
        raise TaskError(
            f"{files[int(found.argmin())]} is in no vehicle's folder. Move it into one."
        )
    return found


def _folders(parent: Path) -> list[str]:
    return sorted(path.name for path in parent.glob("*/") if not is_clutter(path.name))
