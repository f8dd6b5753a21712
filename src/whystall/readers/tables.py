"""Finds a CSV table in a file that may hold other text, and may have been through a spreadsheet."""

import csv
import io
import re
from dataclasses import dataclass

from whystall.inputs import Input


def line_with(*cells: str, then: str = "") -> re.Pattern[str]:
    """Matches at the start of a line that has a cell for each pattern, in any order and letter case."""
    ahead = "".join(rf'(?=(.*[,;\t])?[ "]*({cell})[ "]*([,;\t]|$))' for cell in cells)
    return re.compile(f"^{ahead}{then}", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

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
    text = file.text()
    found = first_row.search(text)
    if not found:
        raise file.error("the table has no header")
    start = found.start()
    between_cells = re.sub(r'"[^"]*"', "", text[start:].partition("\n")[0])
    delimiter = next((character for character in between_cells if character in ",;\t"), ",")
    skipped = text.count("\n", 0, start)
    reader = csv.reader(io.StringIO(text[start:]), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(skipped + reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except csv.Error as error:
        raise file.error(f"line {skipped + reader.line_num} is not CSV: {error}") from None
    last_line = text.rstrip().rpartition("\n")[2]
    if last_line.startswith('"') and last_line.count('"') % 2:
        raise file.error(f"the file is truncated: line {rows[-1].line} ends inside a cell")
    return Table(delimiter, rows)


def column(names: list[str], *wanted: str) -> int | None:
    """The position of the first wanted name that the header has."""
    return next((names.index(name) for name in wanted if name in names), None)
