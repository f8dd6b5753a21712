"""Finds the functions and variables of a module."""

import re
from collections.abc import Iterator
from functools import partial

from whystall.errors import InputError
from whystall.symbols.ptx.body import parse_body
from whystall.symbols.ptx.locations import Locations, file_table, string_table
from whystall.symbols.ptx.operands import MOST_LOCAL_BYTES, NAME, parse_declaration
from whystall.symbols.ptx.syntax import Body, Function, Module, Variable

# The group is a string, or a comment that does not end. Both stay.
_COMMENT = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:[^"\\\n]|\\[^\n])*+"?|/\*.*)', re.DOTALL)
_ITEM = re.compile(
    r"\s*+(?:\.(?:version|target|address_size|file|loc)\b[^\n]*|\.section\b[^{;]*+\{[^}]*+\}"
    r"|(?P<head>[^;{=]*+)(?:=[^;]*+;|;|(?P<brace>\{)))"
)
_VARIABLE_PLACES = re.compile(r"\.section\s+\.debug_loc\s*\{\s*[^\s}]")
_SIGNATURE = re.compile(
    r"(?>.*?\.(?P<kind>entry|func)\b)(?:\s*+\.attribute\s*+\([^)]*+\)\s*+\)?)?"
    rf"\s*+(?:\((?P<results>[^)]*+)\))?\s*+(?P<name>{NAME})"
    r"\s*+(?:\((?P<parameters>[^)]*+)\))?(?P<directives>.*)",
    re.DOTALL,
)


def parse_module(source: str, name: str) -> Module:
    """`name` is for messages."""
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), source)
    target = re.search(r"^[ \t]*+\.target\s+sm_([0-9]{1,4})([^\n]*)", text, re.MULTILINE)
    if not target:
        raise InputError(name, "it is not PTX: it has no .target line")
    files, strings = file_table(text), string_table(text)
    functions, variables = dict[str, Function](), dict[str, Variable]()

    def parse(function: str, given: list[Variable], body: str, line: int) -> Body:
        return parse_body(body, line, name, Locations(function, files, strings), given)

    for line, head, body in _items(text, name):
        try:
            if (signature := _SIGNATURE.match(head)) and body is not None:
                results, parameters = (_variables(signature[part]) for part in ("results", "parameters"))
                start = line + head.count("\n")
                functions[signature["name"]] = Function(
                    signature["name"],
                    signature["kind"] == "entry",
                    results,
                    parameters,
                    _directives(signature["directives"]),
                    range(line, start + body.count("\n") + 1),
                    partial(parse, signature["name"], results + parameters, body, start),
                )
            elif not signature and not head.startswith((".pragma", ".alias")):
                variables |= {variable.name: variable for variable, _ in parse_declaration(head)}
        except ValueError as error:
            raise InputError(name, f"line {line}: {error}") from None
    # Triton, Numba and clang may say "debug" for lines alone. nvcc says it only for -G, and a program
    # holds its PTX without comments.
    is_from_nvcc = "LLVM NVPTX" not in source and not any(path.endswith(".py") for path in files.values())
    is_debug_build = "debug" in target[2] and (is_from_nvcc or bool(_VARIABLE_PLACES.search(text)))
    return Module(name, source, int(target[1]), is_debug_build, functions, variables)


def _items(text: str, name: str) -> Iterator[tuple[int, str, str | None]]:
    """Each declaration's line and text, and a function's body."""
    position, line, counted = 0, 1, 0
    while found := _ITEM.match(text, position):
        position = found.end()
        if not (found["head"] or "").strip():
            continue
        start = found.start("head")
        line, counted = line + text.count("\n", counted, start), start
        if not found["brace"]:
            yield line, text[start : position - 1], None
            continue
        depth = 1
        for brace in re.compile("[{}]").finditer(text, position):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                break
        if depth:
            raise InputError(name, f"line {line}: the file ends inside this function")
        yield line, found["head"], text[position : brace.start()]
        position = brace.end()
    if text[position:].strip("\0 \t\r\n"):
        raise InputError(name, f"the file is truncated or is not PTX, after line {line}")


def _variables(text: str | None) -> list[Variable]:
    variables = [
        variable
        for part in (text or "").split(",")
        if part.strip()
        for variable, _ in parse_declaration(part)
    ]
    if sum(variable.size for variable in variables) > MOST_LOCAL_BYTES:
        raise ValueError(f"the parameters are larger than the limit of {MOST_LOCAL_BYTES:,} bytes")
    return variables


def _directives(text: str) -> dict[str, tuple[int, ...]]:
    return {
        name: tuple(map(int, re.findall("[0-9]{1,9}", numbers)))
        for name, numbers in re.findall(r"\.(\w+)([\s0-9,]*)", text)
    }
