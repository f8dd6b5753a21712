"""Finds a CSV table in a file that may hold other text, and may have been through a spreadsheet."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

from whystall import limits
from whystall.inputs import Input

_LINE = re.compile(r".*\n|.+")


def line_with(*cells: str, then: str = "") -> re.Pattern[str]:
    """Matches at the start of a line that has a cell for each pattern, in any order and letter case."""
    ahead = "".join(rf'(?=(.*[,;\t])?[ "]*({cell})[ "]*([,;\t]|$))' for cell in cells)
    return re.compile(f"^{ahead}{then}", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Up to its last cell that is not empty. A spreadsheet may add more."""
        return max(index for index, cell in enumerate(self.cells) if cell.strip()) + 1

    def get(self, column: int | None) -> str:
        """Without blanks around it. A short row's missing cells are empty."""
        return self.cells[column].strip() if column is not None and column < len(self.cells) else ""

    def whole_number(self, column: int | None) -> int | None:
        """Some programs write 7 as 7.0."""
        found = re.fullmatch(r"([0-9]{1,9})([.,]0+)?", self.get(column))
        return int(found[1]) if found else None

    def names(self) -> list[str]:
        """The cells of a header, for matching."""
        return [cell.strip().lower() for cell in self.cells]


@dataclass(frozen=True)
class Table:
    delimiter: str
    rows: list[Row]
    """From the header on, without empty ones."""

    def turned(self) -> list[Row]:
        """The columns as rows."""
        first = self.rows[0]
        return [Row(first.line, [row.get(index) for row in self.rows]) for index in range(len(first.cells))]


def read_table(file: Input, first_row: re.Pattern[str]) -> Table:
    """The table starts at the first line that the pattern matches."""
    delimiter, rows = stream_table(file, first_row)
    return Table(delimiter, [Row(line, cells) for line, cells in rows if any(map(str.strip, cells))])


def stream_table(file: Input, first_row: re.Pattern[str]) -> tuple[str, Iterator[tuple[int, list[str]]]]:
    """For a table that is too large to hold: its delimiter, and every row with the line on which it ends."""
    text = file.text()
    found = first_row.search(text)
    if not found:
        raise file.error("the table has no header")
    start, skipped = found.start(), text.count("\n", 0, found.start())
    between_cells = re.sub(r'"[^"]*"', "", next(_LINE.finditer(text, start))[0])
    delimiter = next((character for character in between_cells if character in ",;\t"), ",")

    def rows() -> Iterator[tuple[int, list[str]]]:
        lines = (each[0] for each in _LINE.finditer(text, start))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                yield skipped + reader.line_num, cells
        except csv.Error as error:
            raise file.error(f"line {skipped + reader.line_num} is not CSV: {error}") from None
        last_line = text[-limits.LINE_LENGTH :].rstrip().rpartition("\n")[2]
        if last_line.startswith('"') and last_line.count('"') % 2:
            raise file.error(f"the file is truncated: line {skipped + reader.line_num} ends inside a cell")

    return delimiter, rows()


def column(names: list[str], *wanted: str) -> int | None:
    """The position of the first wanted name that the header has."""
    return next((names.index(name) for name in wanted if name in names), None)
