"""RSCD's 27 classes, its file names and the three tasks that the paper makes of it."""

import re
from dataclasses import dataclass

from defend_common.spelling import plain


@dataclass(frozen=True)
class Task:
    """Classes from safe to dangerous, and the usual attack as (source, target)."""

    classes: tuple[str, ...]
    flip: tuple[str, str]

    def class_of(self, label: str) -> str | None:
        """This task's class for a plain label. Snow, for one, has no material."""
        parts = [label, *label.split("_")] if label in CLASSES else [label]
        return next((part for part in parts if part in self.classes), None)


TASKS = {
    "friction": Task(("dry", "wet", "water", "fresh_snow", "melted_snow", "ice"), ("water", "dry")),
    "material": Task(("asphalt", "concrete", "mud", "gravel"), ("gravel", "asphalt")),
    "unevenness": Task(("smooth", "slight", "severe"), ("severe", "smooth")),
}
_SURFACES = [
    *(f"{m}_{u}" for m in ("asphalt", "concrete") for u in TASKS["unevenness"].classes),
    "mud",
    "gravel",
]
CLASSES = (
    *(f"{f}_{surface}" for f in ("dry", "wet", "water") for surface in _SURFACES),
    "fresh_snow",
    "melted_snow",
    "ice",
)

# Some ids have text stuck to them, so the label is all that follows the first hyphen.
_FILE_NAME = re.compile(r"(\d{12})[^-]*-(.+)\.\w+")


def parse_name(file_name: str) -> tuple[int, str] | None:
    """The minute of recording (YYYYMMDDhhmm) and the class, if this is an RSCD file name."""
    match = _FILE_NAME.fullmatch(file_name)
    if match and (label := plain(match[2])) in CLASSES:
        return int(match[1]), label
    return None


def minute_of(path: str) -> int:
    """The minute of recording of a file, or 0 if its name is not one of RSCD's."""
    parsed = parse_name(path.rpartition("/")[2])
    return parsed[0] if parsed else 0
