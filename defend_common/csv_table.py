"""A CSV file as people and spreadsheets save it."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

from defend_common.errors import InputError
from defend_common.spelling import plain

_HEADER_WITHIN = 20


@dataclass(frozen=True)
class CsvTable:
    """Rows under a header, which may stand below a title. Column names are `plain`."""

    name: str
    """Of the file, for messages."""
    headings: list[str]
    """As they are written."""
    text: str
    delimiter: str
    first_line: int

    @classmethod
    def find(cls, path: Path, is_header: Callable[[list[str]], bool], limit: int) -> Self | None:
        """The table in a file of at most `limit` bytes, or None if no line is its header."""
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than the limit of {limit >> 20} MiB.")
        tables = cls.candidates(path.name, path.read_bytes())
        return next((table for table in tables if is_header(table.header)), None)

    @classmethod
    def candidates(cls, name: str, content: bytes) -> list[Self]:
        """A table for each of the first lines, taken as the header, and each delimiter."""
        try:
            text = io.StringIO(content.decode("utf-8-sig"), newline=None).read()
        except UnicodeDecodeError:
            raise InputError(f"{name} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
        tables = []
        for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN), 1):
            for delimiter in ",;\t|":
                rows = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
                cells = [cell.strip() for cell in next(rows, [])]
                tables.append(cls(name, cells, text, delimiter, number))
        return tables

    @cached_property
    def header(self) -> list[str]:
        """The column names."""
        return list(map(plain, self.headings))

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
                        f"{self.name}, line {line}: more cells than the header has. "
                        f"Put quotes around a value that holds {self.delimiter!r}."
                    )
                yield line, (cells + [""] * width)[:width]
        except csv.Error as error:
            line = self.first_line + reader.line_num
            raise InputError(f"{self.name}, line {line}: {error}.") from None
