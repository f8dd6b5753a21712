"""Parses the body of a function."""

import re
from collections import ChainMap

from whystall.errors import InputError
from whystall.symbols.ptx.locations import Locations
from whystall.symbols.ptx.operands import NAME, parse_declaration, parse_operands
from whystall.symbols.ptx.syntax import Body, Instruction, Negated, Variable, type_bits

_STATEMENT = re.compile(rf"\s*+(?:(?P<label>{NAME})\s*+:(?!:)|(?P<statement>\.loc\b[^\n]*|[{{}}]|[^;]*+;))")
_INSTRUCTION = re.compile(rf"(?:@(!?)\s*({NAME})\s+)?([a-z][\w:.]*)\s*(.*)", re.DOTALL)
_IGNORED = (".pragma", ".callprototype", ".calltargets")
_DEEPEST_SCOPE = 200


def parse_body(text: str, first_line: int, module: str, locations: Locations, given: list[Variable]) -> Body:
    """`text` is without comments and its outer braces. `given` are the parameters and results."""
    statements, line, position, end = [], first_line, 0, 0
    while found := _STATEMENT.match(text, end):
        end = found.end()
        start = found.start("label" if found["label"] else "statement")
        line, position = line + text.count("\n", position, start), start
        statements.append((line, found["label"], found["statement"]))
    if rest := text[end:].strip():
        raise InputError(module, f"after line {line}: '{rest[:80]}' lacks its semicolon")
    parser = _Parser(locations, _labels_by_scope(statements), given)
    for line, label, statement in statements:
        try:
            parser.take(line, label, statement)
        except ValueError as error:
            raise InputError(module, f"line {line}: {error}") from None
    if not parser.body.instructions:
        # An empty function still returns.
        parser.take(line, None, "ret;")
    return parser.body


def _labels_by_scope(statements: list[tuple[int, str | None, str]]) -> list[list[str]]:
    """A branch may come before its label, and each copy of inline assembly has the same ones."""
    scopes: list[list[str]] = [[]]
    nested = scopes[:]
    for _, label, statement in statements:
        if label:
            nested[-1].append(label)
        elif statement == "{":
            scopes.append([])
            nested.append(scopes[-1])
        elif statement == "}" and len(nested) > 1:
            nested.pop()
    return scopes


class _Parser:
    def __init__(self, locations: Locations, labels: list[list[str]], given: list[Variable]) -> None:
        self.body, self._locations, self._labels = Body(), locations, labels
        self._scopes, self._label = 0, ""
        self._suffixes = [""]
        # By name, or by stem for %r<9>: the suffix of its scope, and the bits of a register.
        self._declared: ChainMap[str, tuple[str, int | None]] = ChainMap()
        for variable in given:
            if variable.space == "reg":
                self._declared[variable.name] = ("", type_bits(variable.type))
                self._rename(variable.name)

    def take(self, line: int, label: str | None, statement: str) -> None:
        if label:
            self._label = self._rename(label)
            self.body.labels[self._label] = len(self.body.instructions)
        elif statement == "{":
            self._enter()
        elif statement == "}":
            self._leave()
        elif statement.startswith(".loc") and not statement.startswith(".local"):
            self._locations.follow(statement)
        elif statement.startswith(".branchtargets"):
            self.body.tables[self._label] = [self._rename(name) for name in re.findall(NAME, statement)[1:]]
        elif statement.startswith(".") and not statement.startswith(_IGNORED):
            self._declare(statement[:-1])
        elif not statement.startswith((".", ";")):
            self.body.instructions.append(self._instruction(" ".join(statement[:-1].split()), line))

    def _enter(self) -> None:
        if len(self._suffixes) > _DEEPEST_SCOPE:
            raise ValueError(f"braces are nested deeper than the limit of {_DEEPEST_SCOPE}")
        self._scopes += 1
        self._suffixes.append(f"@{self._scopes}")
        self._declared = self._declared.new_child(
            dict.fromkeys(self._labels[self._scopes], (self._suffixes[-1], None))
        )

    def _leave(self) -> None:
        if len(self._suffixes) > 1:
            self._suffixes.pop()
            self._declared = self._declared.parents

    def _declare(self, text: str) -> None:
        for variable, count in parse_declaration(text):
            suffix, is_register = self._suffixes[-1], variable.space == "reg"
            key = variable.name if count is None else f"{variable.name}<>"
            self._declared[key] = (suffix, type_bits(variable.type) if is_register else None)
            if not is_register:
                self.body.variables[variable.name + suffix] = variable._replace(name=variable.name + suffix)

    def _rename(self, name: str) -> str:
        """The elements of a vector register, such as v.x, are registers of their own."""
        whole = name.partition(".")[0]
        stem = f"{whole.rstrip('0123456789')}<>" if whole[-1].isdigit() else whole
        suffix, bits = next(
            (
                scope.get(whole) or scope[stem]
                for scope in self._declared.maps
                if whole in scope or stem in scope
            ),
            ("", None),
        )
        if bits is not None:
            self.body.registers[name + suffix] = bits
        return name + suffix

    def _instruction(self, text: str, line: int) -> Instruction:
        if not (found := _INSTRUCTION.fullmatch(text)):
            raise ValueError(f"cannot read the instruction '{text[:80]}'")
        guard = self._rename(found[2]) if found[2] else None
        opcode, *modifiers = found[3].split(".")
        operands = parse_operands(found[4], self._rename)
        negated = Negated(guard) if guard and found[1] else guard
        return Instruction(opcode, tuple(modifiers), operands, negated, text, line, self._locations.stack)
