"""Takes an instruction's modifiers one by one, so that none can go unnoticed."""

from collections.abc import Callable, Collection
from typing import TypeAlias

from whystall.sim.ptx.computation import DTYPES, Computation, UnsupportedError, Values, results_and_sources
from whystall.symbols.ptx import Instruction

SIGNED = ("s16", "s32", "s64")
INTEGERS = ("u16", "u32", "u64", *SIGNED)
UNTYPED = ("b16", "b32", "b64")
HALVES = ("f16", "f16x2", "bf16", "bf16x2")
FLOATS = ("f32", "f64", *HALVES)


class Form:
    def __init__(self, instruction: Instruction) -> None:
        self.opcode, self.operands = instruction.opcode, instruction.operands
        self.results, self.sources = map(len, results_and_sources(instruction))
        self.has_float_type = any(modifier in FLOATS for modifier in instruction.modifiers)
        self._left = list(instruction.modifiers)

    def optional(self, choices: Collection[str]) -> str | None:
        """Takes the first modifier that is among the choices."""
        found = next((modifier for modifier in self._left if modifier in choices), None)
        if found is not None:
            self._left.remove(found)
        return found

    def one_of(self, choices: Collection[str]) -> str:
        if (found := self.optional(choices)) is None:
            raise UnsupportedError(f"it is simulated only with {' or '.join(f'.{name}' for name in choices)}")
        return found

    def has(self, modifier: str) -> bool:
        return self.optional((modifier,)) is not None

    def finish(self) -> None:
        if self._left:
            raise UnsupportedError(f"it is not simulated with .{self._left[0]}")


Decoder: TypeAlias = Callable[[Form], Computation]
ArrayFunction: TypeAlias = Callable[..., Values]


def alike(kind: str, sources: int, apply: ArrayFunction) -> Computation:
    """One whose result and sources all have the same type."""
    return Computation((kind,), (kind,) * sources, apply)


def plain(kinds: Collection[str], sources: int, apply: ArrayFunction) -> Decoder:
    """For an opcode with no modifier but its type."""
    return lambda form: alike(form.one_of(kinds), sources, apply)


def width(kind: str) -> int:
    return DTYPES[kind].itemsize * 8
