"""The names of many vehicles, from a CSV file."""

from pathlib import Path

from defend_common.csv_table import CsvTable
from defend_common.errors import InputError
from defend_common.spelling import plain
from pki.certificates import check_name

COLUMNS = ("name", "vehicle", "vehicle_name", "vehicle_id", "vin", "id")
MAX_BYTES = 16 * 2**20
_TOTALS = ("total", "totals", "subtotal", "grand_total", "sum")


def read_names(path: Path, column: str | None = None) -> list[str]:
    """The names in `column`, or in the one column with a usual heading. All are checked."""
    wanted = {plain(column)} if column else set(COLUMNS)
    if not (table := CsvTable.find(path, lambda header: bool(wanted & set(header)), MAX_BYTES)):
        headings = repr(column) if column else f"{', '.join(COLUMNS)}, or as --column says"
        raise InputError(f"{path} needs a header, with the column of names headed {headings}")
    at, *others = (at for at, heading in enumerate(table.header) if heading in wanted)
    if others:
        raise InputError(
            f"{path}: the columns {table.header[at]!r} and {table.header[others[0]]!r} could both "
            "hold the names; choose one with --column"
        )
    names: dict[str, tuple[str, int]] = {}
    for line, cells in table.rows():
        where, name = f"{path.name}, line {line}", cells[at]
        # A quote that is not closed would swallow the vehicles below it.
        if any("\n" in cell for cell in cells):
            raise InputError(f"{where}: a cell has a line break, or a quote that is not closed")
        if plain(name) in _TOTALS:
            raise InputError(f"{where}: {name!r} looks like a row of totals; delete the row")
        try:
            check_name(name)
        except InputError as error:
            raise InputError(f"{where}: {error if name else 'the name is missing'}") from None
        # Each name becomes a folder, and some file systems ignore case.
        if (first := names.setdefault(name.lower(), (name, line))[1]) != line:
            raise InputError(f"{where}: {name} is also in line {first}")
    if not names:
        raise InputError(f"{path} lists no vehicle")
    return [name for name, _ in names.values()]
