"""Reading labels and splits from the folders and names of image files."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from road_task.data import rscd
from road_task.data.class_folders import class_folders
from road_task.data.formats import ARCHIVES, LABEL_FILES, extension
from road_task.data.label_file import read_label_file, read_label_files
from road_task.data.listing import TRAIN, UNLABELLED, Listing
from road_task.data.sources import Parts, Tree, open_source, paths_in
from road_task.data.split_names import Place, read_places
from road_task.data.vehicles import VEHICLES, is_fleet


def is_label_file(path: Path) -> bool:
    """Whether `path` is a CSV file, and not a folder or an archive."""
    return extension(path.name) in LABEL_FILES and path.is_file()


def find_images(path: Path, expected: Collection[str] = ()) -> Listing:
    """List the labelled images in a folder, a zip archive or a CSV file.

    `expected` classes decide which folders are the classes where two levels could be.
    """
    if is_label_file(path):
        return read_label_file(path)
    source = open_source(path)
    everything = source.files()
    files, skipped = _by_folder_or_name(source.images(everything), expected)
    others = [
        (extension(name), name)
        for name in paths_in(everything, lambda name: extension(name) in LABEL_FILES | ARCHIVES)
    ]
    packed = [f"{name}: an archive, which is not opened" for to, name in others if to in ARCHIVES]
    if not files and (tables := [name for to, name in others if to in LABEL_FILES]):
        listing = read_label_files(source, tables)
        return replace(listing, skipped=(*listing.skipped, *packed))
    return Listing.of(source, files, [*packed, *skipped])


def _by_folder_or_name(
    tree: Tree, expected: Collection[str]
) -> tuple[list[tuple[str, str, int]], list[str]]:
    """Each labelled file with its label and split, and why each other file is left out."""
    places = _places(tree)
    paths = {parts: at.names for parts, at in places.items() if at.split != UNLABELLED}
    folders = class_folders(paths, tree, expected)
    files: list[tuple[str, str, int]] = []
    skipped = []
    for parts, names in tree.items():
        prefix, split = "".join(f"{part}/" for part in parts), places[parts].split
        if split == UNLABELLED:
            skipped += [f"{prefix}{name}: in a folder of images to predict" for name in names]
        elif folder := folders[parts]:
            files += [(prefix + name, folder, split) for name in names]
        else:
            for name in names:
                if parsed := rscd.parse_name(name):
                    files.append((prefix + name, parsed[1], split))
                else:
                    skipped.append(f"{prefix}{name}: in no class folder, and its name has no label")
    return files, skipped


def _places(tree: Tree) -> dict[Parts, Place]:
    if not is_fleet(parts[0] for parts in tree if parts):
        return read_places(tree)
    own = {parts for parts in tree if parts[:1] == (VEHICLES,)}
    held_out = read_places({parts: names for parts, names in tree.items() if parts not in own})
    return held_out | {parts: Place(TRAIN, parts[2:]) for parts in own}
