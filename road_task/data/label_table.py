"""The rows of a CSV file of labels, as people and their tools write it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from defend_common.csv_table import CsvTable
from defend_common.errors import InputError
from defend_common.spelling import plain
from road_task.data.formats import IMAGES, extension
from road_task.data.listing import SPLIT_NAMES, TEST, TRAIN, UNLABELLED, UNSPLIT
from road_task.data.split_names import split_in
from road_task.errors import TaskError

_JUDGED_ROWS = 200
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_FILE = (
    *("file", "filename", "file_name", "path", "filepath", "file_path", "filepaths", "fname"),
    *("image", "image_name", "image_path", "image_file", "img", "img_name", "img_path"),
)
_IMAGE_ID = ("image_id", "imageid", "img_id", "id_code", "mapillary_image_id")
_FILE_ID = (*_IMAGE_ID, "id", "name")
_LABEL = ("label", "labels", "class", "class_name", "classname", "category", "surface_type")
_LABEL_ID = ("class_id", "classid", "label_id", "category_id", "target")
_SPLIT = ("split", "subset", "train")
_TRAIN_COLUMN = {"true": TRAIN, "false": TEST}  # as in StreetSurfaceVis
_TICKS = {"1": True, "true": True, "0": False, "false": False, "": False}
_NO_LABEL = {"", "na", "n/a", "#n/a", "nan", "inf", "null", "?", "_", "unlabeled", "unlabelled"}
_SHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")


class NotALabelFile(TaskError):
    """A file is not a table of images and labels."""


@dataclass(frozen=True)
class Row:
    """One image."""

    where: str
    """The file and the line, for messages."""
    file: str
    label: str | None
    split: int | None
    """None where the table has no column for it."""


@dataclass(frozen=True)
class _Columns:
    file: int
    label: int | None
    ticks: Sequence[int]
    """Without a column of labels, the columns that each stand for a class."""
    split: int | None


def read_rows(name: str, content: bytes) -> Iterator[Row]:
    """The rows of the CSV file `name`."""
    try:
        table = _find_table(name, CsvTable.candidates(name, content))
    except InputError as error:
        raise NotALabelFile(str(error)) from None
    lines = _lines(table)
    first = list(islice(lines, _JUDGED_ROWS))
    columns = _find_columns(name, table.header, [cells for _, cells in first])
    used = [at for at in (columns.file, columns.label, columns.split) if at is not None]
    for line, cells in chain(first, lines):
        where = f"{name}, line {line}"
        if any("\n" in cells[at] for at in used):
            raise TaskError(f"{where}: a line break, or a quote not closed.")
        split = None if columns.split is None else _split(where, cells[columns.split])
        yield Row(where, cells[columns.file], _label(where, cells, table.headings, columns), split)


def _find_table(name: str, candidates: list[CsvTable]) -> CsvTable:
    without_labels, headed = [], set()
    for table in candidates:
        header, is_pair = set(table.header), len(table.header) == 2
        if is_pair and extension(table.header[0]) in IMAGES and table.delimiter not in headed:
            return replace(table, headings=["file", "label"], first_line=table.first_line - 1)
        if header & {*_FILE, *_FILE_ID} and len(header) > 1:
            if header & {*_LABEL, *_LABEL_ID}:
                return table
            without_labels.append(table)
        if is_pair and all(header):  # a header that we do not know is not a title
            headed.add(table.delimiter)
    if not without_labels:
        raise _no_header(name)
    return without_labels[0]


def _no_header(name: str) -> NotALabelFile:
    return NotALabelFile(
        f"{name} needs a header with a column of files (such as file, path, image or id), and "
        f"either a column of labels ({', '.join(_LABEL)}) or a column of 0 and 1 for each class."
    )


def _lines(table: CsvTable) -> Iterator[tuple[int, list[str]]]:
    try:
        yield from table.rows()
    except InputError as error:
        raise TaskError(str(error)) from None


def _find_columns(name: str, names: list[str], rows: list[list[str]]) -> _Columns:
    values = [{plain(cells[at]) for cells in rows} - {""} for at in range(len(names))]

    def named(choices: Sequence[str]) -> list[int]:
        return [at for at, each in enumerate(names) if each in choices]

    def only(role: str, found: list[int]) -> int | None:
        if len(found) > 1:
            raise TaskError(
                f"{name}: the columns {names[found[0]]!r} and {names[found[1]]!r} could both "
                f"give the {role}. Rename one."
            )
        return found[0] if found else None

    file = only("file", named(_FILE) or named(_IMAGE_ID) or named(_FILE_ID))
    label = only("label", named(_LABEL) or named(_LABEL_ID))
    rest = [at for at in range(len(names)) if names[at] and at not in (file, label)]
    by_content = [at for at in rest if values[at] and values[at] <= SPLIT_NAMES.keys()]
    # Among columns of 0 and 1, "train" is a class.
    split = only("split", (named(_SPLIT) if label is not None else []) or by_content)
    ticks = [
        at
        for at in rest
        if label is None and at != split and names[at] not in _FILE_ID
        if 2 * sum(_tick(cells[at]) is not None for cells in rows) > len(rows) and values[at]
    ]
    if file is None or (label is None and len(ticks) < 2):
        raise _no_header(name)
    return _Columns(file, label, ticks, split)


def _label(where: str, cells: list[str], header: list[str], columns: _Columns) -> str | None:
    if columns.label is not None:
        label = cells[columns.label]
    else:
        if wrong := [at for at in columns.ticks if _tick(cells[at]) is None]:
            raise TaskError(f"{where}: {header[wrong[0]]} is {cells[wrong[0]]!r}, not 0 or 1.")
        ticked = [header[at] for at in columns.ticks if _tick(cells[at])]
        if len(ticked) > 1:
            raise TaskError(
                f"{where}: the image has the classes {ticked[0]!r} and {ticked[1]!r}, "
                "and can have only one."
            )
        label = "".join(ticked)
    if _CONTROL.search(label):
        raise TaskError(f"{where}: the label {label!r} holds a control character.")
    return None if plain(label) in _NO_LABEL or _SHEET_ERROR.fullmatch(label) else _whole(label)


def _tick(cell: str) -> bool | None:
    return _TICKS.get(_whole(cell).lower())


def _whole(text: str) -> str:
    """`1` for `1.0` and `1.00e+00`, as programs write a column that has a missing value."""
    if re.fullmatch(r"-?\d{1,9}\.\d+([eE][+-]?\d\d?)?", text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def _split(where: str, text: str) -> int:
    split = _TRAIN_COLUMN.get(plain(text), split_in(text)[0])
    if split in (UNSPLIT, UNLABELLED):
        raise TaskError(f"{where}: the split {text!r} is not train, val or test.")
    return split
