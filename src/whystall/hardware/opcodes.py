"""Which unit executes each of NVIDIA's machine instructions."""

from functools import cache
from importlib.resources import files

from whystall.hardware import decode
from whystall.hardware.lowering import recipe
from whystall.symbols.disassembly import opcode_of
from whystall.symbols.names import is_math_routine

_THROUGH_L1 = ("global_memory", "local_memory", "atomic", "texture")
_SLOWEST = ("ATOMS", "DFMA", "MUFU", "CALL")
_OPERATIONS = {
    **dict.fromkeys(("S2R", "S2UR"), "index register read"),
    "LDCU": "constant load",
    "atomic": "atomic",
    "shared_atomic": "shared atomic",
    "conversion": "conversion",
    "fp64": "FP64 operation",
    "shuffle": "shuffle",
    "special": "special function",
    "tensor": "tensor operation",
    "texture": "texture fetch",
}


def unit_of(opcode: str) -> str:
    """The opcode may have modifiers, as in LDG.E.64, and may be PTX's."""
    return _units().get(_base(opcode), "other")


def kind_of(instruction: str) -> str:
    """Its unit, or `math_call` or `call`."""
    if opcode_of(instruction).startswith("CALL"):
        return "math_call" if is_math_routine(instruction) else "call"
    return unit_of(opcode_of(instruction))


def is_ptx(opcode: str) -> bool:
    """Machine code is written in upper case."""
    return opcode[:1].islower()


def operation_of(opcode: str) -> str:
    """In words, for an instruction that others wait for."""
    unit, base = unit_of(opcode), _base(opcode)
    if base == "LDGSTS":
        return "asynchronous copy"
    if unit.endswith("_memory"):
        space = "" if base in ("LD", "ST") else unit.removesuffix("memory").replace("_", " ")
        return space + ("store" if "ST" in base else "load")
    return _OPERATIONS.get(base) or _OPERATIONS.get(unit, f"{base} instruction")


def scoreboard_of(opcode: str) -> str:
    """The stall reason of a warp that waits for this instruction."""
    return "long_scoreboard" if unit_of(opcode) in _THROUGH_L1 else "short_scoreboard"


@cache
def _base(opcode: str) -> str:
    """For PTX, that of the machine instruction which others would wait longest for."""
    made = [each.partition(".")[0] for each in (recipe(f"{opcode} ") if is_ptx(opcode) else [opcode])]
    return next((base for base in _SLOWEST if base in made), made[0] if made else "MOV")


@cache
def _units() -> dict[str, str]:
    by_unit = decode(files(__package__) / "opcodes.toml", dict[str, str])
    return {opcode: unit for unit, opcodes in by_unit.items() for opcode in opcodes.split()}
