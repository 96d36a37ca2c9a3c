"""Reading labels and splits from the folders and names of image files."""

from pathlib import Path

from defend_common.spelling import plain
from road_task.data import rscd
from road_task.data.label_file import read_label_file
from road_task.data.listing import SPLIT_NAMES, TRAIN, Listing, split_of
from road_task.data.sources import Source, Tree, open_source
from road_task.data.vehicles import VEHICLES, is_fleet


def find_images(path: Path) -> Listing:
    """List the labelled images in a folder, a zip archive or a CSV file."""
    if path.suffix.lower() in (".csv", ".tsv") and path.is_file():
        return read_label_file(path)
    source = open_source(path)
    return _from_tree(source, source.tree())


def _from_tree(source: Source, tree: Tree) -> Listing:
    splits = {parts: split_of(parts) for parts in tree}
    if is_fleet(parts[0] for parts in tree if parts):
        splits |= {parts: TRAIN for parts in tree if parts[:1] == (VEHICLES,)}
        folders = {parts: _class_in_fleet(parts) for parts in tree}
    else:
        folders = _class_folders(tree)
    files: list[tuple[str, str, int]] = []
    skipped = []
    for parts, names in tree.items():
        prefix = "".join(f"{part}/" for part in parts)
        if folder := folders[parts]:
            files += [(prefix + name, folder, splits[parts]) for name in names]
            continue
        for name in names:
            if parsed := rscd.parse_name(name):
                files.append((prefix + name, parsed[1], splits[parts]))
            else:
                skipped.append(f"{prefix}{name}: in no class folder, and its name has no label")
    return Listing.of(source, files, skipped)


def _class_folders(tree: Tree) -> dict[tuple[str, ...], str | None]:
    """For each folder, the one that names its class: the first that tells the images apart."""
    paths = {parts: [part for part in parts if plain(part) not in SPLIT_NAMES] for parts in tree}
    # Unpacking leaves wrappers, such as "RSCD dataset-1million/", around the classes.
    while len({plain(path[0]) for path in paths.values() if path}) == 1:
        inside = [parts for parts, path in paths.items() if path]
        if _is_road_class(paths[inside[0]][0]):
            break
        innermost = all(len(paths[parts]) == 1 for parts in inside)
        if innermost and not all(rscd.parse_name(name) for at in inside for name in tree[at]):
            break
        paths = {parts: path[1:] for parts, path in paths.items()}
    return {parts: path[0] if path else None for parts, path in paths.items()}


def _class_in_fleet(parts: tuple[str, ...]) -> str | None:
    below = parts[2:] if parts[:1] == (VEHICLES,) else parts[1:]
    return next((part for part in below if plain(part) not in SPLIT_NAMES), None)


def _is_road_class(name: str) -> bool:
    return any(task.class_of(plain(name)) for task in rscd.TASKS.values())
