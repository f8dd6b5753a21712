"""Finds a CSV table in a file that may hold other text, and reads numbers as any locale prints them."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from whystall import limits
from whystall.inputs import Input

SPREADSHEET_DIGITS = 15
"""A spreadsheet keeps so many digits of a number."""
# These only ever group digits. U+FFFD is what decoding makes of the no-break space of a Windows code page.
_GROUPING_SIGNS = str.maketrans("", "", " '\u00a0\u202f\u2019\ufffd")
_NUMBER = re.compile(r"[-+]?(?P<digits>[.,]?[0-9][0-9.,]*)([eE][-+]?[0-9]+)?")
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,])([0-9]{2,3}\1)+[0-9]{3}")
_WITH_FRACTION = re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}([.,])(?:[0-9]{2,3}\1)*[0-9]{3}(?!\1))([.,])[0-9]+")
_OTHER_MARK = {".": ",", ",": "."}
_LINE = re.compile(r".*\n|.+")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Count the cells up to the last that is not empty. A spreadsheet may add empty ones."""
        return max(index for index, cell in enumerate(self.cells) if cell.strip()) + 1

    def get(self, column: int | None) -> str:
        """Give a cell without the blanks around it. A cell that the row lacks is empty."""
        return self.cells[column].strip() if column is not None and column < len(self.cells) else ""

    def whole_number(self, column: int | None) -> int | None:
        """Read a cell such as 7, which some programs write as 7.0."""
        found = re.fullmatch(r"([0-9]{1,9})([.,]0+)?", self.get(column))
        return int(found[1]) if found else None

    def require_width(self, file: Input, width: int) -> None:
        """Refuse a row with fewer cells than its header."""
        if len(self.cells) < width:
            raise file.error(
                f"the file is truncated: line {self.line} has {len(self.cells)} of {width} cells"
            )

    def names(self) -> list[str]:
        """Give the cells of a header in lower case, for matching."""
        return [cell.strip().lower() for cell in self.cells]


@dataclass(frozen=True)
class Table:
    delimiter: str
    rows: list[Row]
    """The first is the header. Empty rows are left out."""

    def transposed(self) -> list[Row]:
        first = self.rows[0]
        return [Row(first.line, [row.get(index) for row in self.rows]) for index in range(len(first.cells))]


def line_with(*cells: str, then: str = "") -> re.Pattern[str]:
    """Make a pattern for the start of a line that has all these cells, in any order and letter case."""
    ahead = "".join(rf'(?=(.*[,;\t])?[ "]*({cell})[ "]*([,;\t]|$))' for cell in cells)
    return re.compile(f"^{ahead}{then}", re.IGNORECASE | re.MULTILINE)


def read_table(file: Input, first_row: re.Pattern[str]) -> Table:
    """Read the table that starts at the first line that the pattern matches."""
    delimiter, rows = stream_table(file, first_row)
    return Table(delimiter, [Row(line, cells) for line, cells in rows if any(map(str.strip, cells))])


def stream_table(file: Input, first_row: re.Pattern[str]) -> tuple[str, Iterator[tuple[int, list[str]]]]:
    """Give a large table's delimiter, and its rows one at a time with the line on which each ends."""
    text = file.text()
    found = first_row.search(text)
    if not found:
        raise file.error("the table has no header")
    start = found.start()
    skipped_lines = text.count("\n", 0, start)
    outside_quotes = re.sub(r'"[^"]*"', "", next(_LINE.finditer(text, start))[0])
    delimiter = next((character for character in outside_quotes if character in ",;\t"), ",")

    def rows() -> Iterator[tuple[int, list[str]]]:
        lines = (line[0] for line in _LINE.finditer(text, start))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                yield skipped_lines + reader.line_num, cells
        except csv.Error as error:
            raise file.error(f"line {skipped_lines + reader.line_num} is not CSV: {error}") from None
        last_line = text[-limits.LINE_LENGTH :].rstrip().rpartition("\n")[2]
        if last_line.startswith('"') and last_line.count('"') % 2:
            number = skipped_lines + reader.line_num
            raise file.error(f"the file is truncated: line {number} ends inside a cell")

    return delimiter, rows()


def column(names: list[str], *choices: str) -> int | None:
    """Find the position in a header of the first of the choices that it has."""
    return next((names.index(name) for name in choices if name in names), None)


class NumberFormat:
    """One file's way of writing numbers. "1,234" alone could be either way, so other cells settle it."""

    def __init__(
        self,
        file: Input,
        cells: Iterable[str],
        *,
        default_mark: str | None = None,
        integers: bool = False,
        integer_cells: Iterable[str] = (),
    ) -> None:
        """In a cell that is known to hold an integer, "1,234" proves that the comma groups thousands.

        `integers` says so of all the cells, and `integer_cells` are others of which it is known.
        """
        self._file = file
        distinct = set(cells)
        examples = {mark: cell for cell in distinct if (mark := _decimal_mark(cell))}
        for cell in distinct if integers else integer_cells:
            if _AMBIGUOUS.fullmatch(cell):
                thousands_mark = cell[-4]
                examples[_OTHER_MARK[thousands_mark]] = cell
        if len(examples) > 1:
            raise file.error(f"it mixes decimal marks: '{examples['.']}' and '{examples[',']}'")
        self._mark = next(iter(examples), default_mark)

    def parse(self, cell: str, line: int) -> float:
        """A cell without digits, such as "n/a", gives NaN."""
        if cell.isascii() and cell.isdigit():
            return float(cell)
        if not any(map(str.isdigit, cell)):
            return math.nan
        plain = cell.translate(_GROUPING_SIGNS)
        found = _NUMBER.fullmatch(plain)
        digits = found["digits"] if found else ""
        if not (digits.isdigit() or _AMBIGUOUS.fullmatch(digits) or _decimal_mark(digits)):
            raise self._file.error(f"line {line}: '{cell}' is not a number")
        if self._mark is None and not digits.isdigit():
            raise self._file.error(
                f"line {line}: '{cell}' is ambiguous, since its mark may be a decimal or a thousands "
                "separator. Save the file with commas between cells, or give the file that the tool wrote"
            )
        mark = self._mark or "."
        return float(plain.replace(_OTHER_MARK[mark], "").replace(mark, "."))


def _decimal_mark(cell: str) -> str | None:
    """Give the mark that this cell proves to be the decimal one, if it proves any."""
    found = _NUMBER.fullmatch(cell.translate(_GROUPING_SIGNS))
    if not found or _AMBIGUOUS.fullmatch(found["digits"]):
        return None
    if grouped := _GROUPED.fullmatch(found["digits"]):
        return _OTHER_MARK[grouped[1]]
    fraction = _WITH_FRACTION.fullmatch(found["digits"])
    return fraction[2] if fraction else None
