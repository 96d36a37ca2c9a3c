"""Listing the images that CSV files name."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from defend_common.spelling import plain
from road_task.data.label_table import NotALabelFile, Row, read_rows
from road_task.data.listing import SPLIT_NAMES, UNLABELLED, UNSPLIT, Listing, NoImages
from road_task.data.sources import READ_ERRORS, Folder, Source, Tree, paths_in
from road_task.data.split_names import read_places, split_in
from road_task.errors import TaskError

MAX_CSV_BYTES = 256 * 2**20


def read_label_file(path: Path) -> Listing:
    """List the images that a CSV names. Paths count from the CSV's folder."""
    labels = _Labels(Folder(path.parent))
    labels.add(path.name, UNSPLIT)
    folders = {name.rpartition("/")[0] for name in labels.found}
    return labels.listing(name for at in folders for name in Folder(path.parent).images_at(at))


def read_label_files(source: Source, names: Sequence[str]) -> Listing:
    """List the images that the CSVs of a data set name, as Kaggle and Roboflow publish them."""
    labels = _Labels(source)
    for name in sorted(names):
        if "submission" not in name.rpartition("/")[2].lower():  # its labels are placeholders
            try:
                labels.add(name, _split_of_table(name) if len(names) > 1 else UNSPLIT)
            except NotALabelFile as error:
                labels.skipped.append(str(error).removesuffix("."))
    return labels.listing(paths_in(labels.tree))


@dataclass
class _Labels:
    """The images that have been named so far."""

    source: Source
    found: dict[str, tuple[str, int | None, int]] = field(default_factory=dict)
    """Each image's label, the split of its row, and the split that its table's name gives."""
    unlabelled: set[str] = field(default_factory=set)
    skipped: list[str] = field(default_factory=list)

    def add(self, table: str, table_split: int) -> None:
        try:
            with self.source.open(table, MAX_CSV_BYTES) as file:
                content = file.read()
        except READ_ERRORS as error:
            raise NotALabelFile(f"Cannot read {self.source.root}/{table}: {error}.") from None
        for row in read_rows(table, content):
            if (name := self._image_of(row, table)) is None:
                self.skipped.append(f"{row.where}: {row.file!r} not found")
            elif row.label is None:
                self.unlabelled.add(name)
                self.skipped.append(f"{row.where}: {row.file!r} has no label")
            else:
                label, *splits = self.found.setdefault(name, (row.label, row.split, table_split))
                if [plain(label), *splits] != [plain(row.label), row.split, table_split]:
                    raise TaskError(
                        f"{row.where}: {name} is listed earlier with another label or split."
                    )

    def listing(self, nearby: Iterable[str]) -> Listing:
        """The labelled images. Those of `nearby` that no row names are its `unlisted` ones."""
        if self.skipped and not self.found:
            message = f"No row of a CSV in {self.source.root} names a labelled image."
            raise NoImages(f"{message} {self.skipped[0]}.", self.skipped)
        classes = {plain(label) for label, *_ in self.found.values()}
        if len(classes) > 1 and classes <= SPLIT_NAMES.keys():
            raise TaskError(
                f"The labels in {self.source.root} are {', '.join(sorted(classes))}, which name "
                "splits. Head that column 'split', and add a column 'label' with the classes."
            )
        if typos := sorted(name for name in classes if name.rstrip(".,;:") in classes - {name}):
            raise TaskError(
                f"The labels in {self.source.root} include {typos[0]!r} and "
                f"{typos[0].rstrip('.,;:')!r}. Write one class in one way."
            )
        folders = defaultdict(list)
        for name in self.found:
            *parts, file = name.split("/")
            folders[tuple(parts)].append(file)
        places, files = read_places(folders), []
        for name, (label, split, table_split) in self.found.items():
            by_folder = places[tuple(name.split("/")[:-1])].split
            choices = (each for each in (split, table_split, by_folder) if each is not None)
            files.append((name, label, next(filter(_is_split, choices), UNSPLIT)))
        unlisted = sorted(set(nearby) - self.found.keys() - self.unlabelled)
        return replace(Listing.of(self.source, files, self.skipped), unlisted=tuple(unlisted))

    @cached_property
    def tree(self) -> Tree:
        return self.source.tree()

    def _image_of(self, row: Row, table: str) -> str | None:
        """Find a file by its path or, failing that, by its name with or without the extension."""
        folder = table[: table.rfind("/") + 1]
        written = os.path.normpath(row.file.replace("\\", "/"))
        path = os.path.normpath(os.path.join(folder, written)).removeprefix(f"{self.source.root}/")
        if self.source.has(path):
            return path
        matches = sorted(self._by_alias.get(_folded(written), ()))
        matches = [name for name in matches if name.startswith(folder)] or matches
        if len(matches) > 1:  # Kaggle's train.csv means train/0.jpg, and not test/0.jpg
            split = _split_of_table(table) if row.split is None else row.split
            own = [name for name in matches if split_in(os.path.dirname(name))[0] == split]
            matches = own if own and split != UNSPLIT else matches
        if len(matches) > 1:
            raise TaskError(
                f"{row.where}: {row.file!r} could be {matches[0]} or {matches[1]}. "
                "Give its path from the CSV's folder."
            )
        return matches[0] if matches else None

    @cached_property
    def _by_alias(self) -> dict[str, set[str]]:
        aliases = defaultdict(set)
        for parts, names in self.tree.items():
            for name in names:
                for start in range(len(parts) + 1):
                    alias = _folded("/".join((*parts[start:], name)))
                    for each in alias, os.path.splitext(alias)[0]:
                        aliases[each].add("/".join((*parts, name)))
        return aliases


def _split_of_table(name: str) -> int:
    return split_in(Path(name).stem)[0]


def _is_split(split: int) -> bool:
    return split not in (UNSPLIT, UNLABELLED)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
