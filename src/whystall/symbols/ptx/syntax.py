"""The parts of a PTX module."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from whystall.profile import Frame


@dataclass(frozen=True)
class Real:
    """A floating-point literal. 0f and 0d ones give their very bits."""

    bits: int
    size: int


@dataclass(frozen=True)
class Address:
    """`[base+offset]`, or without brackets a variable's address plus an offset."""

    base: str | None
    offset: int


@dataclass(frozen=True)
class Negated:
    predicate: str


@dataclass(frozen=True)
class Group:
    """A vector `{a, b}`, a pair of results `a|b`, or a call's `(a, b)`."""

    members: tuple["Operand", ...]


Operand: TypeAlias = str | int | Real | Address | Negated | Group
"""A string names a register, a variable, a label or a function. "_" is a result that nobody wants."""


def flattened(operands: Iterable[Operand]) -> Iterator[Operand]:
    for operand in operands:
        yield from flattened(operand.members) if isinstance(operand, Group) else (operand,)


def type_bits(name: str) -> int:
    """32 for s32 and for f16x2. 0 for what is no type, or is `pred`."""
    found = re.fullmatch(r"(?:[usbf]|bf|tf)(1|2|4|8|16|32|64|128)(?:x([24]))?", name)
    return int(found[1]) * int(found[2] or 1) if found else 0


class Instruction(NamedTuple):
    """`@!%p1 ld.global.f32 %f1, [%rd2+4]` has the opcode ld, and the modifiers global and f32."""

    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: str | Negated | None = None
    text: str = ""
    line: int = 0
    """In the PTX."""
    stack: tuple[Frame, ...] = ()
    """Its function and those inlined there, outermost first, each with the line that it has reached."""

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


class Variable(NamedTuple):
    name: str
    space: str
    """global, const, shared, local or param."""
    type: str
    size: int
    """In bytes. 0 for an array of unstated length."""
    alignment: int
    is_extern: bool = False
    initial: str = ""
    """The text of its initializer."""


@dataclass
class Body:
    """Names that an inner scope declares have been made unique."""

    instructions: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    """The position of the instruction that follows."""
    tables: dict[str, list[str]] = field(default_factory=dict)
    """The labels of each `.branchtargets`."""
    registers: dict[str, int] = field(default_factory=dict)
    """The bits of each that is used, and 0 for a predicate."""
    variables: dict[str, Variable] = field(default_factory=dict)


@dataclass(frozen=True)
class Function:
    name: str
    is_kernel: bool
    results: Sequence[Variable]
    parameters: Sequence[Variable]
    directives: Mapping[str, tuple[int, ...]]
    """Such as maxntid and reqntid."""
    lines: range
    """In the PTX."""
    parse: Callable[[], Body]

    @cached_property
    def body(self) -> Body:
        """Parsed when it is first needed, since a library brings hundreds that never run."""
        return self.parse()


@dataclass(frozen=True)
class Module:
    name: str
    text: str
    target: int
    """75 for sm_75."""
    is_debug_build: bool
    functions: Mapping[str, Function]
    """Those that have a body."""
    variables: Mapping[str, Variable]
