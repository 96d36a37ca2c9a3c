"""Finding the level of folders that names the classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from statistics import mode

from defend_common.spelling import plain
from road_task.data import rscd
from road_task.data.sources import Parts, Tree
from road_task.data.split_names import FILLERS, words
from road_task.errors import TaskError

_NUMBERED = FILLERS | {"part", "batch", "fold", "chunk", "shard", "day", "drive", "trip", "session"}
_DATE = re.compile(r"(19|20)\d\d_?[01]\d_?[0-3]\d(\D.*)?")
Paths = Mapping[Parts, Parts]
"""For each folder of images, the part of its path that may hold the class."""


def class_folders(paths: Paths, tree: Tree, expected: Collection[str]) -> dict[Parts, str | None]:
    """For each folder, the one that names its class: the first that tells the images apart.

    `expected` classes decide where two levels could be meant. Without them, that is an error.
    """
    wanted = set(map(plain, expected))
    paths = {parts: _without_containers(path, wanted) for parts, path in paths.items()}
    depths = {
        parts: at
        for parts, path in paths.items()
        for at in reversed(range(len(path)))
        if _meanings(plain(path[at])) & wanted
    }
    if depths:  # other classes lie as deep as the expected ones
        usual = mode(sorted(depths.values()))
        paths = {parts: path[depths.get(parts, usual) :] for parts, path in paths.items()}
    else:
        while _is_wrapper(paths, tree):
            paths = {parts: path[1:] for parts, path in paths.items()}
        _check_unambiguous(paths)
    return {parts: path[0] if path else None for parts, path in paths.items()}


def _without_containers(path: Parts, wanted: set[str]) -> Parts:
    kept = (part for part in path[:-1] if plain(part) in wanted or not _is_container(part))
    return (*kept, *path[-1:])


def _is_wrapper(paths: Paths, tree: Tree) -> bool:
    """Whether the first folders say nothing, like "RSCD dataset-1million" after unpacking."""
    outer = {plain(path[0]) for path in paths.values() if path}
    if not outer or any(map(_is_road_class, outer)):
        return False
    if all(map(_is_container, outer)):
        return True
    if len(outer) > 1:
        return False
    files = (name for parts, path in paths.items() if path for name in tree[parts])
    return any(len(path) > 1 for path in paths.values()) or all(map(rscd.parse_name, files))


def _check_unambiguous(paths: Paths) -> None:
    inside: dict[str, set[str]] = defaultdict(set)
    for path in filter(None, paths.values()):
        inside[plain(path[0])] |= {plain(part) for part in path[1:] if not _is_container(part)}
    if inner := _rival_classes(inside):
        raise TaskError(
            f"The classes could be the folders {_some(inside)}, or those in them: {_some(inner)}. "
            "Name them with --classes. If the outer folders are splits, call them train, "
            "validation and test."
        )
    if stray := sorted(inside.keys() & {"images", "imgs", "data", "dataset"}):
        raise TaskError(
            f"The folders {_some(inside)} would be the classes, but {stray[0]!r} does not look "
            "like one. Pass the folder that holds the classes, or a CSV of files and labels, or "
            "name the classes with --classes."
        )


def _rival_classes(inside: dict[str, set[str]]) -> set[str]:
    """Inner folders that look as much like classes as the outer ones do."""
    for outer, names in inside.items():  # as in extra/dry beside dry
        own_kind = outer.isdigit() or _is_road_class(outer)
        if not own_kind and (again := names & inside.keys() - {outer}):
            return again
    if any(map(_is_road_class, inside)):
        return set()
    holders = Counter(name for names in inside.values() for name in names)
    roads = set(filter(_is_road_class, holders))
    shared = {name for name, count in holders.items() if count >= max(2, len(inside) / 2)}
    return next((names for names in (roads, shared) if len(names) > 1), set())


def _meanings(name: str) -> set[str]:
    return {name} | {found for task in rscd.TASKS.values() if (found := task.class_of(name))}


def _is_road_class(name: str) -> bool:
    return any(task.class_of(name) for task in rscd.TASKS.values())


@lru_cache(maxsize=4096)
def _is_container(name: str) -> bool:
    """Whether a name is like `images`, `part 2` or a date."""
    found = words(name)
    text = {word for word in found if not word.isdigit()}
    allowed = _NUMBERED if len(text) < len(found) else FILLERS
    return bool(_DATE.fullmatch(plain(name)) or (text - {"k", "v"} and text <= allowed))


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:5]) + ", ..." * (len(ordered) > 5)
