"""A user's own fleet: `vehicles/NAME/CLASS/` beside `validation/CLASS/` and `test/CLASS/`."""

from collections.abc import Iterable
from pathlib import Path

from road_task.data.listing import TEST, VALIDATION
from road_task.data.sources import is_clutter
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
    if not (names and is_fleet(_folders(data))):
        raise TaskError(
            f"--partition folders needs {data} to be a folder that holds vehicles/NAME/CLASS/, "
            f"validation/CLASS/, test/CLASS/ and no other folder. It has: "
            f"{', '.join(_folders(data)[:20]) or 'none'}"
        )
    return names


def _folders(parent: Path) -> list[str]:
    return sorted(path.name for path in parent.glob("*/") if not is_clutter(path.name))
