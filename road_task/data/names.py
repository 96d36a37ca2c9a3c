"""Finding a class by its name."""

from collections.abc import Sequence

from defend_common.spelling import did_you_mean, plain
from road_task.errors import TaskError


def class_number(name: str, classes: Sequence[str]) -> int:
    """The position of `name` in `classes`, however it is spelled."""
    known = [plain(each) for each in classes]
    if plain(name) in known:
        return known.index(plain(name))
    hint = did_you_mean(name, classes) or "."
    raise TaskError(f"There is no class {name!r}{hint} The classes are: {', '.join(classes)}.")
