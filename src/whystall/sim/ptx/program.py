"""A kernel and the functions that it can call, decoded into steps."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from whystall.errors import InputError
from whystall.sim.ptx import addressing, arithmetic, atomics, flow, transfers
from whystall.sim.ptx.barriers import Barrier
from whystall.sim.ptx.batch import Activation, Step
from whystall.sim.ptx.computation import UnsupportedError
from whystall.sim.ptx.exchanges import Exchange
from whystall.sim.ptx.linking import Loaded
from whystall.sim.ptx.operands import Operands, Reader, Symbol
from whystall.sim.stream import Lanes, Operation, Space
from whystall.symbols.ptx import Address, Function, Instruction, Variable, flattened
from whystall.symbols.ptx.operands import MOST_LOCAL_BYTES

_DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {
    **dict.fromkeys(("ld", "ldu"), transfers.load),
    "st": transfers.store,
    "cp": transfers.copy,
    **dict.fromkeys(("ldmatrix", "stmatrix", "wmma.load", "wmma.store"), transfers.move_matrix),
    **dict.fromkeys(("atom", "red"), atomics.atomic),
    **dict.fromkeys(("cvta", "isspacep"), addressing.convert_address),
}
# Memory is always coherent here, so fences have nothing to order. The others only hint, or pass time.
_WITHOUT_EFFECT = ("membar", "fence", "nanosleep", "prefetch", "prefetchu", "createpolicy", "griddepcontrol")
CONTROL = ("bra", "brx", "call", *flow.BARRIERS, *flow.EXITS)


class Decoded(NamedTuple):
    operation: int
    guard: Reader | None
    step: Step
    dead: tuple[str, ...]
    """The registers that no later instruction reads."""


@dataclass
class Block:
    flow: flow.Block
    steps: list[Decoded]
    last: Instruction | None
    """If it steers the threads."""
    operands: Operands
    barrier: Barrier | None = None
    exchange: Exchange | None = None
    dead: tuple[str, ...] = ()
    """After the threads have been steered."""


@dataclass
class Code:
    function: Function
    frame: dict[str, int]
    """The offset of each local variable."""
    frame_size: int
    blocks: list[Block] = field(default_factory=list)


class Program:
    def __init__(self, loaded: Loaded, kernel: str) -> None:
        self.loaded, self.kernel = loaded, loaded.module.functions[kernel]
        functions, named = _reachable(loaded, self.kernel)
        shared = [variable for variable in named if variable.space == "shared"]
        self._shared, self.shared_bytes = _packed(v for v in shared if not v.is_extern)
        """`shared_bytes` are the static ones. The dynamic ones follow."""
        alignment = max((variable.alignment for variable in shared if variable.is_extern), default=1)
        self.shared_bytes = -(-self.shared_bytes // alignment) * alignment
        self.parameters, self.parameter_bytes = _packed(self.kernel.parameters)
        self.instructions: list[Instruction] = []
        self.operations: list[Operation] = []
        self.skips: dict[int, int] = {}
        """For each branch forwards, how many instructions it passes over."""
        self.most_live = 0
        """Of 32-bit registers at once."""
        self._callees_poll = any(any(map(flow.polls, each.body.instructions)) for each in functions[1:])
        self.codes = {loaded.functions[function.name]: self._decode(function) for function in functions}
        """By address, and the kernel's first."""

    def _decode(self, function: Function) -> Code:
        body = function.body
        frame, size = _packed(v for v in body.variables.values() if v.space in ("local", "param"))
        if size > MOST_LOCAL_BYTES:
            excess = f"{function.name} has more local memory than the limit of {MOST_LOCAL_BYTES:,} bytes"
            raise InputError(self.loaded.module.name, excess)
        code = Code(function, frame, -(-size // 32) * 32)
        try:
            blocks = flow.lay_out(body, callees_poll=self._callees_poll)
        except KeyError as error:
            raise InputError(self.loaded.module.name, f"{function.name} has no label {error}") from None
        except ValueError as error:
            raise InputError(self.loaded.module.name, f"{function.name}: {error}") from None
        first, symbol = len(self.operations), cache(partial(self._symbol, code))
        self.instructions += body.instructions
        self.operations += [
            Operation(each.text, each.stack, each.line, *flow.registers_of(each, body.registers))
            for each in body.instructions
        ]
        branches = (
            (n, str(each.operands[-1])) for n, each in enumerate(body.instructions) if each.opcode == "bra"
        )
        self.skips |= {
            first + n: body.labels[label] - n - 1 for n, label in branches if body.labels[label] > n
        }
        for block in blocks:
            last = body.instructions[block.instructions[-1]] if block.instructions else None
            decoded = Block(
                block, [], last if last and _steers(last) else None, Operands(body.registers, symbol)
            )
            live = set(block.live_after)
            words = _words(live, body.registers)
            for n in reversed(block.instructions):
                instruction, (*_, reads, writes) = body.instructions[n], self.operations[first + n]
                guard = decoded.operands.reader(instruction.guard, "pred") if instruction.guard else None
                operands = Operands(body.registers, symbol, bool(guard) and not live.isdisjoint(writes))
                dead = tuple(name for name in dict.fromkeys(reads + writes) if name not in live)
                if _steers(instruction):
                    # The executor reads its operands after its step.
                    decoded.dead, dead = dead, ()
                decoded.steps.append(Decoded(first + n, guard, _step(instruction, operands, decoded), dead))
                live -= (ended := set() if guard else live.intersection(writes))
                live |= (begun := set(reads) - live)
                words += _words(begun, body.registers) - _words(ended, body.registers)
                self.most_live = max(self.most_live, words)
            decoded.steps.reverse()
            code.blocks.append(decoded)
        return code

    def _symbol(self, code: Code, name: str) -> Symbol | None:
        function, loaded = code.function, self.loaded
        if name in code.frame:
            return Symbol(Space.LOCAL, lambda call: call.base + code.frame[name])
        if function.is_kernel and name in self.parameters:
            return Symbol(Space.CONSTANT, lambda call: call.batch.grid.parameters + self.parameters[name])
        if any(variable.name == name for variable in (*function.parameters, *function.results)):
            return Symbol(Space.LOCAL, lambda call: call.arguments[name])
        if name in loaded.functions:
            return Symbol(Space.NONE, lambda _: loaded.functions[name])
        variable = function.body.variables.get(name) or loaded.module.variables.get(name)
        if variable is None:
            return None
        if variable.space == "shared":
            return Symbol(Space.SHARED, lambda _: self._shared.get(name, self.shared_bytes))
        if (placed := loaded.place(variable)) is None:
            raise UnsupportedError(f"{name} is defined in another module")
        return Symbol(Space.CONSTANT if variable.space == "const" else Space.GLOBAL, lambda _: placed.start)


def _words(registers: Iterable[str], bits: Mapping[str, int]) -> int:
    return sum(-(-bits.get(name, 0) // 32) for name in registers)


def _steers(instruction: Instruction) -> bool:
    return instruction.opcode in CONTROL or flow.is_exchange(instruction)


def _step(instruction: Instruction, operands: Operands, block: Block) -> Step:
    """What is not simulated is refused only if a thread gets there."""
    try:
        if instruction.opcode in flow.BARRIERS:
            block.barrier = Barrier(instruction, operands)
        elif flow.is_exchange(instruction):
            block.exchange = Exchange(instruction, operands)
        if _steers(instruction) or instruction.opcode in _WITHOUT_EFFECT:
            return lambda *_: None
        family = ".".join((instruction.opcode, *instruction.modifiers[:1]))
        return (_DECODERS.get(instruction.opcode) or _DECODERS.get(family, arithmetic.compute))(
            instruction, operands
        )
    except UnsupportedError as error:
        return partial(_refuse, error)
    except (IndexError, ValueError, KeyError):
        return partial(_refuse, UnsupportedError("its operands are not understood"))


def _refuse(error: UnsupportedError, _call: Activation, _lanes: Lanes) -> None:
    raise error


def _reachable(loaded: Loaded, kernel: Function) -> tuple[list[Function], list[Variable]]:
    """A call through a pointer may reach any function that is no kernel."""
    module, functions, named = loaded.module, [kernel], dict[str, Variable]()
    unreached = {name: each for name, each in module.functions.items() if each is not kernel}
    callable_names = [name for name, each in module.functions.items() if not each.is_kernel]
    for function in functions:
        names, registers = list(_names(function)), function.body.registers
        if any(
            each.opcode == "call" and any(operand in registers for operand in each.operands)
            for each in function.body.instructions
        ):
            names, callable_names = names + callable_names, []
        for name in dict.fromkeys(names):
            if variable := function.body.variables.get(name) or module.variables.get(name):
                named[name] = variable
            elif name in unreached:
                functions.append(unreached.pop(name))
    return functions, list(named.values())


def _names(function: Function) -> Iterator[str]:
    for instruction in function.body.instructions:
        for operand in flattened(instruction.operands):
            name = operand.base if isinstance(operand, Address) else operand
            yield from [name] if isinstance(name, str) else ()


def _packed(variables: Iterable[Variable]) -> tuple[dict[str, int], int]:
    offsets, size = {}, 0
    for variable in variables:
        offsets[variable.name] = -(-size // variable.alignment) * variable.alignment
        size = offsets[variable.name] + variable.size
    return offsets, size
