"""The matrix products of tensor cores. A sum is made in f64, and rounded once."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from whystall.sim.ptx.computation import DTYPES, Computation, UnsupportedError, Values
from whystall.sim.ptx.opcodes import layouts
from whystall.sim.ptx.opcodes.form import ArrayFunction, Decoder, Form
from whystall.sim.ptx.opcodes.formats import widened
from whystall.sim.ptx.opcodes.layouts import ELEMENTS, Layout
from whystall.sim.ptx.opcodes.rounding import ROUNDINGS, rounded

_MMA_SHAPES = {
    "f16": ("m8n8k4", "m16n8k8", "m16n8k16"),
    "bf16": ("m16n8k8", "m16n8k16"),
    "tf32": ("m16n8k4", "m16n8k8"),
    "f64": ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16"),
    **dict.fromkeys(("s8", "u8"), ("m8n8k16", "m16n8k16", "m16n8k32")),
    **dict.fromkeys(("e4m3", "e5m2"), ("m16n8k16", "m16n8k32")),
}
_FAMILIES = (("f16",), ("bf16",), ("tf32",), ("f64",), ("s8", "u8"), ("e4m3", "e5m2"))
_ORDERS = ("row", "col")

_Kinds: TypeAlias = tuple[str, str, str, str]
"""Of d, a, b and c."""


def _kinds(form: Form) -> _Kinds:
    d, second = form.one_of(("f16", "f32", "f64", "s32")), form.one_of(ELEMENTS)
    if (b := form.optional(ELEMENTS)) is None and form.opcode == "wmma":
        # wmma does not name f16 factors.
        a, b, c = "f16", "f16", second
    else:
        a, c = second, form.one_of(ELEMENTS)
    sums = ("s32",) if a in ("s8", "u8") else ("f64",) if a == "f64" else ("f16", "f32")
    if b is None or c not in sums or d not in sums or not any({a, b} <= set(kinds) for kinds in _FAMILIES):
        raise UnsupportedError("it is not simulated with these types")
    return d, a, b, c


def _mma(form: Form) -> Computation:
    d, a, b, c = _kinds(form)
    shape = form.one_of(_MMA_SHAPES[a])
    if (a, shape) == ("f16", "m8n8k4"):
        first = layouts.quad_pair_layout(a, 4, form.one_of(_ORDERS) == "row")
        second = layouts.quad_pair_layout(b, 4, form.one_of(_ORDERS) == "col")
        result, addend = (layouts.quad_pair_layout(kind, 8, True) for kind in (d, c))
        return _product(form, result, first, second, addend)
    if (form.one_of(_ORDERS), form.one_of(_ORDERS)) != _ORDERS:
        raise UnsupportedError("this shape is only .row.col")
    m, n, k = layouts.dimensions(shape)
    result, addend = (layouts.accumulator(kind, m, n) for kind in (d, c))
    return _product(form, result, layouts.factor(a, m, k), layouts.factor(b, n, k), addend)


def _wmma(form: Form) -> Computation:
    form.one_of(("mma",))
    kinds = _kinds(form)
    if kinds[1] not in layouts.WMMA_SHAPES:
        raise UnsupportedError(f"it is not simulated with .{kinds[1]}")
    shape = form.one_of(layouts.WMMA_SHAPES[kinds[1]])
    # The loads have already put either order into the same layout.
    for _ in "ab":
        form.one_of(_ORDERS)
    return _product(form, *map(layouts.wmma_layout, "dabc", kinds, [shape] * 4))


def _product(form: Form, d: Layout, a: Layout, b: Layout, c: Layout) -> Computation:
    form.one_of(("sync",))
    form.one_of(("aligned",))
    multiply_add = _multiply_add(form, d.kind)
    read_a, read_b, read_c = map(_reader, (a, b, c))
    b_start, c_start = len(a.places), len(a.places) + len(b.places)

    def apply(active: Values, *sources: Values) -> Sequence[Values]:
        first, second = read_a(sources[:b_start]), read_b(sources[b_start:c_start])
        total = multiply_add(first, second.swapaxes(-1, -2), read_c(sources[c_start:]))
        elements = np.broadcast_to(total.reshape(len(total), -1), (len(active), total[0].size))
        return layouts.to_registers(elements, d.places, d.register_types[0])

    sources = a.register_types + b.register_types + c.register_types
    return Computation(d.register_types, sources, apply, is_collective=True)


def _reader(layout: Layout) -> Callable[[Sequence[Values]], Values]:
    order, kind = layouts.first_places(layout.places), layout.kind

    def read(registers: Sequence[Values]) -> Values:
        elements = layouts.side_by_side(registers, (32,), kind).take(order, axis=1)
        return widened(elements, kind).astype(np.float64).reshape(-1, *layout.shape)

    return read


def _multiply_add(form: Form, kind: str) -> ArrayFunction:
    if kind == "f64":
        from whystall.sim.ptx.opcodes.fused import fused_multiply_add

        fma = rounded(form.optional(ROUNDINGS), fused_multiply_add(kind))

        def step_by_step(a: Values, b: Values, total: Values) -> Values:
            for k in range(a.shape[-1]):
                total = fma(a[:, :, k, None], b[:, None, k], total)
            return total

        return step_by_step
    if kind != "s32":
        return lambda a, b, c: (a @ b + c).astype(DTYPES[kind])
    if form.has("satfinite"):
        return lambda a, b, c: (a @ b + c).clip(-(2**31), 2**31 - 1).astype(np.int32)
    return lambda a, b, c: (a @ b + c).astype(np.int64).astype(np.int32)


def _transpose(form: Form) -> Computation:
    for required in ("sync", "aligned", "m8n8", "trans", "b16"):
        form.one_of((required,))
    places = layouts.factor("bf16", 8, 8).transposed().places

    def apply(active: Values, register: Values) -> Values:
        elements = layouts.side_by_side([np.broadcast_to(register, active.shape)], (32,), "bf16")
        return layouts.to_registers(elements, places, "b32")[0]

    return Computation(("b32",), ("b32",), apply, is_collective=True)


DECODERS: dict[str, Decoder] = {"mma": _mma, "wmma": _wmma, "movmatrix": _transpose}
