"""Matrices on their way between memory and registers: ldmatrix, stmatrix, wmma.load and wmma.store."""

from collections.abc import Callable, Sequence

import numpy as np

from whystall.sim.ptx.computation import Fragments, UnsupportedError, Values
from whystall.sim.ptx.opcodes import layouts
from whystall.sim.ptx.opcodes.form import Form
from whystall.sim.ptx.opcodes.layouts import ELEMENTS, Layout
from whystall.symbols.ptx import Instruction, flattened

_SHARED = ("shared", "shared::cta")
_FACTORS = ("f16", "bf16", "tf32", "f64", "s8", "u8")
_SUMS = ("f16", "f32", "f64", "s32")


def fragments(instruction: Instruction) -> Fragments:
    """Raises UnsupportedError unless each modifier and the number of registers are understood."""
    form = Form(instruction)
    form.one_of(("sync",))
    form.one_of(("aligned",))
    if form.opcode == "wmma":
        return _strided(form)
    if form.opcode in ("ldmatrix", "stmatrix"):
        return _by_rows(form)
    raise UnsupportedError("it moves no matrix")


def _by_rows(form: Form) -> Fragments:
    """Each lane gives the address of one row of a matrix of 8 by 8."""
    form.one_of(("m8n8",))
    form.one_of(("b16",))
    form.optional(_SHARED)
    count = int(form.one_of(("x1", "x2", "x4"))[1])
    places = np.arange(count * 64).reshape(count, 8, 8)
    held = (places.swapaxes(1, 2) if form.has("trans") else places).reshape(count, 32, 2)
    layout, touched = Layout("bf16", places.shape, held), places.reshape(1, -1, 8)
    return _transfer(form, form.opcode == "ldmatrix", layout, touched, lambda address, _: [address])


def _strided(form: Form) -> Fragments:
    is_load = form.one_of(("load", "store")) == "load"
    matrix = form.one_of(("a", "b", "c") if is_load else ("d",))
    is_factor = matrix in ("a", "b")
    kind = form.one_of(_FACTORS if is_factor else _SUMS)
    layout = layouts.wmma_layout(matrix, kind, form.one_of(layouts.WMMA_SHAPES[kind]))
    if (form.one_of(("row", "col")) == "col") != (matrix == "b"):
        layout = layout.transposed()
    is_shared = form.optional((*_SHARED, "global")) in _SHARED
    touched = _accesses(layout, is_factor, is_shared)
    # Lanes that make no access repeat the others' addresses.
    firsts = np.stack([np.resize(access[:, 0], 32) for access in touched]).astype(np.uint64)
    length, size = layout.shape[1], ELEMENTS[kind].itemsize
    lines, offsets = firsts // length * size, firsts % length * size

    def addresses(address: Values, stride: Values | None) -> Sequence[Values]:
        step = length if stride is None else stride
        return [address + (line * step + offset) for line, offset in zip(lines, offsets, strict=True)]

    return _transfer(form, is_load, layout, touched, addresses)


def _accesses(layout: Layout, is_factor: bool, is_shared: bool) -> Values:
    """The elements that ptxas's code touches, by access, lane and position. `layout` is in memory's order."""
    (lines, length), size = layout.shape, ELEMENTS[layout.kind].itemsize
    # Lane 1 follows lane 0 in memory only where the runs lie along its lines.
    is_along = layout.places[0, 1, 0] < length
    if is_shared and is_factor and (size == 2 or (size == 1 and is_along)):
        # It becomes ldmatrix, for at most 16 lines at a time.
        band = layouts.runs(min(lines, 16), length, 4 // size).reshape(-1, 16 // size)
        rows = np.concatenate([band + first * length for first in range(0, lines, 16)])
        return rows.reshape(-1, min(len(rows), 32 if size == 2 else 16), 16 // size)
    if size == 2:
        # Pairs are read as they lie, and transposed in registers if need be.
        return layouts.runs(lines, length, 2)
    if is_along:
        return layout.places if is_factor else layouts.runs(lines, length, 2)
    return layout.places.swapaxes(1, 2).reshape(-1, 32, 1)


def _transfer(
    form: Form,
    is_load: bool,
    layout: Layout,
    touched: Values,
    addresses: Callable[[Values, Values | None], Sequence[Values]],
) -> Fragments:
    form.finish()
    registers = form.operands[:1] if is_load else form.operands[1:2]
    if len(list(flattened(registers))) != len(layout.places):
        raise UnsupportedError(f"it is simulated only with {len(layout.places)} registers")
    kind, register_type = layout.kind, layout.register_types[0]
    lanes, size = touched.shape[1], touched.shape[2] * ELEMENTS[kind].itemsize
    from_accesses = layouts.first_places(touched)[layout.places]
    from_registers = [
        np.resize(access, (32, access.shape[1])) for access in layouts.first_places(layout.places)[touched]
    ]

    def load(accesses: Sequence[Values]) -> Sequence[Values]:
        elements = layouts.side_by_side([access[:, :lanes] for access in accesses], (lanes, size), kind)
        return layouts.to_registers(elements, from_accesses, register_type)

    def store(values: Sequence[Values]) -> Sequence[Values]:
        elements = layouts.side_by_side(values, (32,), kind)
        return [elements.take(access, axis=1).view(np.uint8) for access in from_registers]

    return Fragments(register_type, size, lanes, addresses, load if is_load else store)
