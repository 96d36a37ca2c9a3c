"""A CSV file that lists images and their labels."""

import csv
import io
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from defend_common.spelling import plain
from road_task.data.listing import SPLIT_NAMES, TEST, TRAIN, Listing, NoImages, split_of
from road_task.data.sources import EXTENSIONS, Folder
from road_task.errors import TaskError

MAX_CSV_BYTES = 256 * 2**20
_HEADER_WITHIN = 20
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_COLUMNS = {
    "file": (
        *("file", "filename", "file_name", "path", "filepath", "file_path"),
        *("image", "image_name", "image_path", "image_id", "mapillary_image_id"),
    ),
    "label": ("label", "labels", "class", "class_name", "category", "surface_type"),
    "split": ("split", "subset", "train"),
}
# StreetSurfaceVis has a column "train" of True and False.
_SPLITS = {**SPLIT_NAMES, "true": TRAIN, "false": TEST}


def read_label_file(path: Path) -> Listing:
    """List the images that a CSV names. Paths count from the CSV's folder."""
    files = _Files(Folder(path.parent))
    found: dict[str, tuple[str, str, int]] = {}
    skipped = []
    for line, row in _records(path):
        where = f"{path.name}, line {line}"
        matches = files.matching(row["file"])
        if len(matches) > 1:
            raise TaskError(
                f"{where}: {row['file']!r} could be {matches[0]} or {matches[1]}. "
                "Give its path from the CSV's folder."
            )
        if not matches or not row["label"]:
            skipped.append(f"{where}: {row['file']!r} {'has no label' if matches else 'not found'}")
            continue
        if _CONTROL.search(row["label"]):
            raise TaskError(f"{where}: the label {row['label']!r} holds a control character.")
        name = matches[0]
        split = _SPLITS.get(plain(row["split"])) if "split" in row else split_of(name.split("/"))
        if split is None:
            raise TaskError(f"{where}: the split {row['split']!r} is not train, val or test.")
        _, label, earlier_split = found.setdefault(name, (name, row["label"], split))
        if (plain(label), earlier_split) != (plain(row["label"]), split):
            raise TaskError(f"{where}: {name} is listed earlier with another label or split.")
    if skipped and not found:
        raise NoImages(f"No row of {path} names a labelled image. {skipped[0]}.")
    return Listing.of(files.folder, found.values(), skipped)


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the known columns of each row."""
    if path.stat().st_size > MAX_CSV_BYTES:
        raise TaskError(f"{path} is larger than the limit of {MAX_CSV_BYTES >> 20} MiB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise TaskError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    delimiter, start, header = _find_header(path, text)
    columns = _column_numbers(path, header)
    lines = islice(io.StringIO(text), start, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            line = start + reader.line_num
            if not any(cells) or list(map(plain, cells)) == header:
                continue
            if any(cells[len(header) :]):
                raise TaskError(
                    f"{path.name}, line {line}: more cells than the header has. "
                    f"Put quotes around a value that holds {delimiter!r}."
                )
            cells += [""] * (len(header) - len(cells))
            row = {role: cells[at] for role, at in columns.items()}
            if any("\n" in value for value in row.values()):
                raise TaskError(f"{path.name}, line {line}: a line break, or a quote not closed.")
            yield line, row
    except csv.Error as error:
        raise TaskError(f"{path.name}, line {start + reader.line_num}: {error}.") from None


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The delimiter, the number of lines up to the first row of data, and the column names."""
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN)):
        for delimiter in ",;\t|":
            cells = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            header = [plain(cell) for cell in cells]
            if all(set(header) & set(_COLUMNS[role]) for role in ("file", "label")):
                return delimiter, number + 1, header
            if len(header) == 2 and header[0].endswith(EXTENSIONS):
                return delimiter, number, ["file", "label"]
    raise TaskError(
        f"{path} needs a header with a column of files ({', '.join(_COLUMNS['file'])}) and a "
        f"column of labels ({', '.join(_COLUMNS['label'])})."
    )


def _column_numbers(path: Path, header: list[str]) -> dict[str, int]:
    columns = {}
    for role, names in _COLUMNS.items():
        numbers = [at for at, name in enumerate(header) if name in names]
        if len(numbers) > 1:
            raise TaskError(
                f"{path}: the columns {header[numbers[0]]!r} and {header[numbers[1]]!r} could both "
                f"give the {role}. Rename one."
            )
        if numbers:
            columns[role] = numbers[0]
    return columns


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class _Files:
    """Finds a file by its path or, failing that, by its name with or without the extension."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def matching(self, written: str) -> list[str]:
        name = os.path.normpath(written.replace("\\", "/"))
        if os.path.isfile(path := os.path.join(self.folder.root, name)):
            return [path.removeprefix(f"{self.folder.root}/")]
        return sorted(self._by_alias.get(_folded(name), ()))

    @cached_property
    def _by_alias(self) -> dict[str, set[str]]:
        aliases = defaultdict(set)
        for parts, names in self.folder.tree().items():
            for name in names:
                for start in range(len(parts) + 1):
                    alias = _folded("/".join((*parts[start:], name)))
                    for each in alias, alias.rpartition(".")[0]:
                        aliases[each].add("/".join((*parts, name)))
        return aliases
