"""Numbers as any locale prints them."""

import math
import re
from collections.abc import Iterable

from whystall.inputs import Input

_SPACING = str.maketrans("", "", " '\u00a0\u202f\u2019")
_NUMBER = re.compile(r"[-+]?(?P<digits>[.,]?[0-9][0-9.,]*)([eE][-+]?[0-9]+)?")
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,])([0-9]{2,3}\1)+[0-9]{3}")
_WITH_FRACTION = re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}([.,])(?:[0-9]{2,3}\1)*[0-9]{3}(?!\1))([.,])[0-9]+")
_OTHER_MARK = {".": ",", ",": "."}


class NumberFormat:
    """One file's way of writing numbers. "1,234" alone could be either way; its neighbours settle it."""

    def __init__(
        self, file: Input, cells: Iterable[str], *, default_mark: str | None = None, integers: bool = False
    ) -> None:
        """Where the cells are known to be integers, "1,234" proves that the comma groups thousands."""
        self._file = file
        distinct = set(cells)
        examples = {mark: cell for cell in distinct if (mark := _decimal_mark(cell))}
        if integers:
            examples |= {_OTHER_MARK[cell[-4]]: cell for cell in distinct if _AMBIGUOUS.fullmatch(cell)}
        if len(examples) > 1:
            raise file.error(f"it mixes decimal marks: '{examples['.']}' and '{examples[',']}'")
        self._mark = next(iter(examples), default_mark)

    def parse(self, cell: str, line: int) -> float:
        """NaN for a cell without digits, such as "n/a"."""
        if cell.isascii() and cell.isdigit():
            return float(cell)
        if not any(map(str.isdigit, cell)):
            return math.nan
        plain = cell.translate(_SPACING)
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
    """The mark that this cell proves to be the decimal one, if it proves any."""
    found = _NUMBER.fullmatch(cell.translate(_SPACING))
    if not found or _AMBIGUOUS.fullmatch(found["digits"]):
        return None
    if grouped := _GROUPED.fullmatch(found["digits"]):
        return _OTHER_MARK[grouped[1]]
    fraction = _WITH_FRACTION.fullmatch(found["digits"])
    return fraction[2] if fraction else None
