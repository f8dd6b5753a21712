"""From an address operand to the bytes that each thread means."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whystall.profile.arrays import Ints
from whystall.sim.memory.spaces import WINDOWS
from whystall.sim.ptx.batch import Activation, Step
from whystall.sim.ptx.computation import UnsupportedError, Values
from whystall.sim.ptx.operands import Operands
from whystall.sim.stream import Access, Lanes, Space
from whystall.symbols.ptx import Address, Instruction, Operand

_SPACES = {
    "global": Space.GLOBAL,
    "shared": Space.SHARED,
    "shared::cta": Space.SHARED,
    "local": Space.LOCAL,
    "const": Space.CONSTANT,
    "param": Space.CONSTANT,
    "param::entry": Space.CONSTANT,
    "param::func": Space.CONSTANT,
}


class Located(NamedTuple):
    lanes: Lanes
    memory: NDArray[np.uint8]
    offsets: Ints
    """For every thread. Those of inactive ones lead to bytes that hold nothing."""

    def indices(self, dtype: np.dtype[np.generic]) -> tuple[Values, Ints]:
        return self.memory.view(dtype), self.offsets >> dtype.itemsize.bit_length() - 1


def named_spaces(instruction: Instruction) -> list[Space]:
    if "shared::cluster" in instruction.modifiers:
        raise UnsupportedError("clusters are not simulated")
    return [_SPACES[modifier] for modifier in instruction.modifiers if modifier in _SPACES]


class Target:
    """One address operand."""

    def __init__(
        self, instruction: Instruction, operand: Operand, operands: Operands, space: Space | None = None
    ) -> None:
        self.base, self._offset = operands.address(operand)
        symbol = operands.symbol(operand.base or "") if isinstance(operand, Address) else None
        self.space = symbol.space if symbol else space or next(iter(named_spaces(instruction)), None)
        """None for a generic address."""
        # The hardware passes a call's parameters in registers.
        self._is_counted = not any(modifier.startswith("param") for modifier in instruction.modifiers)

    def address(self, call: Activation) -> Values:
        return self.base(call) + np.uint64(self._offset % (1 << 64))

    def locate(
        self,
        call: Activation,
        lanes: Lanes,
        access: Access,
        size: int,
        addresses: Values | None = None,
        extent: int = 0,
    ) -> Iterator[Located]:
        """Once for each space that the threads reach. `addresses` are in place of the operand's."""
        base, offset = (self.base(call), self._offset) if addresses is None else (addresses, 0)
        spaces = call.batch.spaces
        for space, reaching in [(self.space, lanes)] if self.space else _by_space(base, lanes):
            offsets = spaces.locate(space, base, offset, size, reaching, call.top, extent)
            if self._is_counted:
                counted = spaces.local_addresses(offsets) if space is Space.LOCAL else offsets
                call.batch.observer.accessed(space, access, size, reaching, counted)
            yield Located(reaching, spaces.bytes[space], offsets)


def convert_address(instruction: Instruction, operands: Operands) -> Step:
    """cvta and isspacep. Global and constant addresses are generic ones already."""
    (space,), kind = named_spaces(instruction), "u32" if "u32" in instruction.modifiers else "u64"
    read, write = operands.reader(instruction.operands[1], "u64"), operands.writer(instruction.operands[0])
    start = np.uint64(WINDOWS.get(space, 0))

    def convert(call: Activation, lanes: Lanes) -> None:
        values = read(call)
        if start:
            values = values - start if "to" in instruction.modifiers else values + start
        write(call, lanes, values.astype(np.uint32) if kind == "u32" else values)

    def test(call: Activation, lanes: Lanes) -> None:
        inside = {each: _is_in(read(call), each) for each in WINDOWS}
        is_global = ~(inside[Space.SHARED] | inside[Space.LOCAL])
        write(call, lanes, inside.get(space, is_global & (space is Space.GLOBAL)))

    return convert if instruction.opcode == "cvta" else test


def _by_space(addresses: Values, lanes: Lanes) -> Iterator[tuple[Space, Lanes]]:
    for space in WINDOWS:
        if inside := lanes.where(_is_in(addresses, space)):
            yield space, inside
            lanes -= inside
    if lanes:
        yield Space.GLOBAL, lanes


def _is_in(addresses: Values, space: Space) -> Values:
    """With room below the window, for a base to which an offset is still to be added."""
    return np.asarray(addresses - np.uint64(WINDOWS[space] - (1 << 31)) < 1 << 32)
