"""Operands and declarations. These raise ValueError, to which the caller adds the place."""

import math
import re
import struct
from collections.abc import Callable, Iterator

from whystall.symbols.ptx.syntax import Address, Group, Negated, Operand, Real, Variable, type_bits

NAME = r"[A-Za-z_$%][\w$]*"
_OPERAND = re.compile(r"\{[^}]*\}(?:\s*\|\s*[^,]+)?|\((?!\s*[-+~0-9])[^)]*\)|\[[^\]]*\]|[^,\s][^,]*")
_INTEGER = re.compile(r"([-+~]?)\s*(0[xX][0-9a-fA-F]+|0[bB][01]+|[0-9]+)[uU]?")
_WITH_OFFSET = re.compile(rf"({NAME})(?:\s*\+?\s*([-+]?\s*[0-9]\w*))?")
_DECLARATION = re.compile(
    rf"(?P<directives>(?:\.[\w:]+(?:\s*\([^)]*\)|\s+[0-9]+)?\s*)+)(?P<names>{NAME}[^=]*?)\s*(?:=(?P<initial>.*))?",
    re.DOTALL,
)
_SPACES = ("reg", "param", "global", "const", "shared", "local")


def parse_operands(text: str, rename: Callable[[str], str]) -> tuple[Operand, ...]:
    return tuple(parse_operand(found.strip(), rename) for found in _OPERAND.findall(text))


def parse_operand(text: str, rename: Callable[[str], str] = str) -> Operand:
    if "|" in text:
        return Group(tuple(parse_operand(part.strip(), rename) for part in text.split("|")))
    if text[:1] in "{(" and _OPERAND.fullmatch(text) and not re.match(r"\(\s*[-+~0-9]", text):
        return Group(parse_operands(text[1:-1], rename))
    if text.startswith("["):
        # A texture's has several parts. Only the instruction's name matters, to refuse it by.
        inner = parse_operand(text[1:-1].partition(",")[0].strip(), rename)
        return (
            Address(None, inner)
            if isinstance(inner, int)
            else Address(inner, 0)
            if isinstance(inner, str)
            else inner
        )
    if re.fullmatch(rf"!\s*{NAME}", text):
        return Negated(rename(text[1:].strip()))
    if re.fullmatch(rf"{NAME}(\.\w+)?", text):
        return rename(text)
    if found := _WITH_OFFSET.fullmatch(text):
        return Address(rename(found[1]), _integer(found[2]))
    return _number(text.strip("() "))


def parse_declaration(text: str) -> Iterator[tuple[Variable, int | None]]:
    """Each variable or register, and for a name like %r<9> the number of registers."""
    found = _DECLARATION.fullmatch(text.strip())
    directives = re.findall(r"\.([\w:]+)(?:\s+([0-9]+))?", found["directives"]) if found else []
    names = [name.partition("::")[0] for name, _ in directives]
    space = next((name for name in names if name in _SPACES), None)
    kind = next((name for name in names if type_bits(name) or name == "pred" or name.endswith("ref")), None)
    if not (found and space and kind):
        raise ValueError(f"cannot read the declaration '{' '.join(text.split())[:80]}'")
    element = type_bits(kind) // 8 * next((int(name[1]) for name in names if re.fullmatch("v[248]", name)), 1)
    # After .ptr, the alignment is that of what it points to.
    stated = [int(number) for name, number in directives if name == "align" and number and "ptr" not in names]
    for declarator in found["names"].split(","):
        name, count = re.split(r"[\s<\[]", declarator.strip())[0], re.search(r"<\s*([0-9]+)\s*>", declarator)
        size = element * math.prod(
            int(length or 0) for length in re.findall(r"\[\s*([0-9]*)\s*\]", declarator)
        )
        alignment, initial = max(*stated, element, 1), (found["initial"] or "").strip()
        yield (
            Variable(name, space, kind, size, alignment, "extern" in names, initial),
            count and int(count[1]),
        )


def _number(text: str) -> int | Real:
    if found := re.fullmatch(r"(-?)0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))", text):
        size = 4 if found[2] else 8
        return Real(int(found[2] or found[3], 16) ^ (bool(found[1]) << 8 * size - 1), size)
    if re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?", text):
        return Real(int.from_bytes(struct.pack("<d", float(text)), "little"), 8)
    return _integer(text)


def _integer(text: str) -> int:
    if not (found := _INTEGER.fullmatch(text)):
        raise ValueError(f"cannot read the operand '{text[:80]}'")
    value = int(found[2], 8 if re.fullmatch("0[0-7]+", found[2]) else 0)
    if value >> 64:
        raise ValueError(f"{text[:80]} does not fit 64 bits")
    return {"-": -value, "~": ~value}.get(found[1], value)
