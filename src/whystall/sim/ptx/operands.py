"""Turns operands into functions that read and write them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from whystall.sim.ptx.batch import Activation
from whystall.sim.ptx.computation import CARRY, DTYPES, UnsupportedError, Values
from whystall.sim.stream import WARP, Lanes, Space
from whystall.symbols.ptx import Address, Negated, Operand, Real

Reader: TypeAlias = Callable[[Activation], Values]
Writer: TypeAlias = Callable[[Activation, Lanes, Values], None]


@dataclass(frozen=True)
class Symbol:
    space: Space
    address: Callable[[Activation], int]


@dataclass(frozen=True)
class Operands:
    """Those of one instruction. A register holds an array as wide as it is, of whichever type came last."""

    registers: Mapping[str, int]
    symbol: Callable[[str], Symbol | None]
    is_guarded: bool = False

    def reader(self, operand: Operand, kind: str) -> Reader:
        dtype = DTYPES[kind]
        if isinstance(operand, Negated) and kind == "pred":
            plain = self.reader(operand.predicate, "pred")
            return lambda call: ~plain(call)
        if isinstance(operand, int | Real) or operand == "WARP_SZ":
            constant = literal(WARP if isinstance(operand, str) else operand, kind)
            return lambda _: constant
        name, offset = (operand.base, operand.offset) if isinstance(operand, Address) else (operand, 0)
        if not isinstance(name, str):
            raise UnsupportedError("its operands are not understood")
        if name in self.registers or name == CARRY:
            return _register_reader(name, dtype)
        if symbol := self.symbol(name):
            return lambda call: _as(np.array([symbol.address(call) + offset], np.int64), dtype)
        return lambda call: _as(_special(call, name), dtype)

    def address(self, operand: Operand) -> tuple[Reader, int]:
        """Its base as u64, and its offset."""
        if not isinstance(operand, Address):
            raise UnsupportedError("its address is not understood")
        return self.reader(operand.base or 0, "u64"), (operand.offset + 2**63) % 2**64 - 2**63

    def writer(self, operand: Operand) -> Writer:
        if operand == "_":
            return lambda *_: None
        if not isinstance(operand, str) or (operand not in self.registers and operand != CARRY):
            raise UnsupportedError("its result is not a declared register")
        size, is_guarded = max(self.registers.get(operand, 0) // 8, 1), self.is_guarded
        if size > 8:
            raise UnsupportedError("its register is wider than 64 bits")

        def write(call: Activation, lanes: Lanes, values: Values) -> None:
            if values.itemsize != size:
                is_signed = values.dtype.kind == "i"
                values = values.astype(f"i{size}") if is_signed else _as(values, np.dtype(f"u{size}"))
            if (is_guarded or operand in call.held) and (old := call.registers.get(operand)) is not None:
                values = np.where(lanes.mask, values, old.view(values.dtype))
            call.registers[operand] = values

        return write


@np.errstate(all="ignore")
def literal(value: int | Real, kind: str) -> Values:
    dtype = DTYPES[kind]
    if isinstance(value, Real):
        exact = np.array([value.bits], f"u{value.size}")
        return exact.view(f"f{value.size}").astype(dtype) if dtype.kind == "f" else _as(exact, dtype)
    if dtype.kind in "fb":
        return np.array([value]).astype(dtype)
    return _as(np.array([value % (1 << 64)], np.uint64), dtype)


def _register_reader(name: str, dtype: np.dtype[Any]) -> Reader:
    unset = np.zeros(1, dtype)

    def read(call: Activation) -> Values:
        values = call.registers.get(name, unset)
        return values if values.dtype is dtype else _as(values, dtype)

    return read


def _as(values: Values, dtype: np.dtype[Any]) -> Values:
    """The same bits, cut or filled up with zeros."""
    if values.itemsize != dtype.itemsize:
        values = values.view(f"u{values.itemsize}").astype(f"u{dtype.itemsize}")
    return values.view(dtype)


def _special(call: Activation, name: str) -> Values:
    try:
        return call.batch.special(name)
    except KeyError:
        raise UnsupportedError(f"{name} is not known") from None
