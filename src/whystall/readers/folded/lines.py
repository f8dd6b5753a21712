"""What a line is: a stack with its count, a comment, or other text."""

import re

_COUNT = re.compile(r"-?(?:[0-9]{1,30}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_PROMPT = re.compile(
    r"(?:\([^()]*\) )?(?:\[[^\]]*\]|[^\s;]*@[^\s;]*(?: [^\s;]+)?|~[^\s;]*|\S*sh-[0-9.]+)? ?[$%#] |PS .*>"
)
_NOT_IN_A_STACK = re.compile(
    r"[\x00-\x08\x1b]"
    # A log's time
    r"|^[^;]*(?:[0-9]{2}:[0-9]{2}:[0-9]{2}|[0-9]{4}-[0-9]{2}-[0-9]{2})"
    # Prose and code have a blank after a semicolon, and a table has cells that are empty or numbers.
    r"|; |;$|;[-+]?[0-9.,]++$|;[-+]?[0-9]++[.,][0-9]++;|[:=,]$"
)
_END = 80
_BRACKETS = re.compile(r"[<(\[].*[>)\]]")
_SYMBOL = re.compile(r"(?:\.{0,2}/\S+(?: \S+)*|(?:[\w:*&]+ )*[^\s,=]*\(\)[^,=]*|[^\s,=]+(?: \(\))?)(?<![:.])")


def split(line: str) -> tuple[str, float] | None:
    """The stack, which may be empty, and its count."""
    stack, blank, count = line.rstrip().replace("\t", " ").rpartition(" ")
    is_count = (count.isascii() and count.isdigit() and len(count) <= 30) or _COUNT.fullmatch(count)
    return (stack.strip(), float(count)) if blank and is_count else None


def is_silent(line: str) -> bool:
    """Whether it is blank or a comment."""
    return not line.strip() or line.lstrip().startswith(("# ", "// ")) or (line[0] == "#" and not split(line))


def is_prompt(line: str) -> bool:
    start = line[:200].partition(";")[0]
    return " " in start and bool(_PROMPT.match(start))


def may_be_a_stack(line: str) -> bool:
    """It has a count, which is not that of a label such as "Samples written:"."""
    return bool(split(line)) and not is_prompt(line) and not _stack(line).endswith((":", "="))


def is_surely_a_stack(line: str) -> bool:
    """It has several frames, and nothing of other text that has a semicolon and ends in a number."""
    stack = _stack(line)
    ends = f"{stack[:_END]}…{stack[-_END:]}" if len(stack) > 2 * _END else stack
    return ";" in stack and not _NOT_IN_A_STACK.search(ends)


def is_one_symbol(line: str) -> bool:
    """Whether it is a count after the name of a function or a command, and not after a sentence."""
    name = _BRACKETS.sub("()", _stack(line)[:1000])
    return bool(
        re.search(r"[^\W\d]|\(\)", name) and _SYMBOL.fullmatch(name) and not _NOT_IN_A_STACK.search(name)
    )


def _stack(line: str) -> str:
    """Without either count of a differential file."""
    found = None if is_silent(line) or is_prompt(line) else split(line)
    return (split(found[0]) or found)[0] if found else ""
