"""Tells folded stacks from other text, in which a line may also have a semicolon and end in a number."""

from whystall.readers.folded.lines import is_one_symbol, is_prompt, is_silent, is_surely_a_stack, split

_LINES_CHECKED = 10_000
# With more, it is a text that quotes some stacks.
_OTHER_LINES_FOR_A_STACK = 4


def looks_folded(head: str) -> bool:
    lines = [line for line in head.split("\n", _LINES_CHECKED)[:_LINES_CHECKED] if not is_silent(line)]
    lines = [line for line in lines if not is_prompt(line)]
    sure = [number for number, line in enumerate(lines) if is_surely_a_stack(line)]
    if not sure:
        return bool(lines) and all(";" not in line and is_one_symbol(line) for line in lines)
    with_semicolons = [line for line in lines if ";" in line]
    # A table has a header, and as many cells in every row.
    if not split(with_semicolons[0]) and len({line.count(";") for line in with_semicolons}) == 1:
        return False
    among = lines[sure[0] : sure[-1] + 1]
    return (
        2 * len(sure) >= len(with_semicolons)
        and 3 * sum(1 for line in among if split(line)) >= 2 * len(among)
        and sum(not split(line) for line in lines) <= _OTHER_LINES_FOR_A_STACK * len(sure)
    )
