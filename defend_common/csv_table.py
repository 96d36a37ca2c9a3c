"""A CSV file as people and spreadsheets save it."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from defend_common.errors import InputError
from defend_common.spelling import plain

_HEADER_WITHIN = 20


@dataclass(frozen=True)
class CsvTable:
    """Rows under a header, which may stand below a title. Column names are `plain`."""

    path: Path
    header: list[str]
    text: str
    delimiter: str
    first_line: int

    @classmethod
    def find(cls, path: Path, is_header: Callable[[list[str]], bool], limit: int) -> Self | None:
        """The table in a file of at most `limit` bytes, or None if no line is its header."""
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than the limit of {limit >> 20} MiB.")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
        for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN)):
            for delimiter in ",;\t|":
                cells = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
                if is_header(header := [plain(cell) for cell in next(cells, [])]):
                    return cls(path, header, text, delimiter, number + 1)
        return None

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and the stripped cells of each row, but for empty rows and headers."""
        lines, width = islice(io.StringIO(self.text), self.first_line, None), len(self.header)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        try:
            for raw in reader:
                cells, line = [cell.strip() for cell in raw], self.first_line + reader.line_num
                if not any(cells) or list(map(plain, cells)) == self.header:
                    continue
                if any(cells[width:]):
                    raise InputError(
                        f"{self.path.name}, line {line}: more cells than the header has. "
                        f"Put quotes around a value that holds {self.delimiter!r}."
                    )
                yield line, (cells + [""] * width)[:width]
        except csv.Error as error:
            line = self.first_line + reader.line_num
            raise InputError(f"{self.path.name}, line {line}: {error}.") from None
