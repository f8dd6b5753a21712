"""Prints results so that they can be pasted into the docs."""

from collections.abc import Iterable, Sequence


def print_table(header: str, rows: Iterable[Sequence[str]]) -> None:
    """`header` has the titles between bars. One that ends in a colon is of a column of numbers."""
    titles = header.split(" | ")
    print(_line([title.removesuffix(":") for title in titles]))
    print("|" + "".join("--:|" if title.endswith(":") else "---|" for title in titles))
    for cells in rows:
        print(_line(cells))
    print()


def _line(cells: Sequence[str]) -> str:
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)
