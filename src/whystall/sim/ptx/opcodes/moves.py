"""Instructions that copy or choose values."""

import numpy as np

from whystall.sim.ptx.computation import DTYPES, Computation, UnsupportedError, Values
from whystall.sim.ptx.opcodes.form import INTEGERS, UNTYPED, Decoder, Form, alike, width
from whystall.sim.ptx.opcodes.formats import flushed
from whystall.sim.ptx.opcodes.packing import join, split, unsigned

_SELECTABLE = (*UNTYPED, *INTEGERS, "f32", "f64")


def _move(form: Form) -> Computation:
    kind = form.one_of((*_SELECTABLE, "pred"))
    if vector := form.optional(("v2", "v4")):
        kinds = (kind,) * int(vector[1])
        return Computation(kinds, kinds, lambda *values: values)
    count = max(form.results, form.sources)
    if count <= 1:
        return alike(kind, 1, lambda value: value)
    part = f"b{width(kind) // count}"
    if kind not in UNTYPED or part not in DTYPES:
        raise UnsupportedError(f"a .{kind} does not have {count} parts")
    if form.results > 1:
        return Computation((part,) * count, (kind,), lambda whole: split(whole, DTYPES[part]))
    return Computation((kind,), (part,) * count, lambda *parts: join(parts))


def _select(first: Values, second: Values, is_first: Values) -> Values:
    if is_first.size == 1:
        return first if is_first.item() else second
    # np.where branches, which is several times slower when the threads disagree.
    chosen: Values = unsigned(second) ^ (unsigned(first) ^ unsigned(second)) * is_first
    return chosen.view(first.dtype)


def _select_by_predicate(form: Form) -> Computation:
    kind = form.one_of(_SELECTABLE)
    return Computation((kind,), (kind, kind, "pred"), _select)


def _select_by_sign(form: Form) -> Computation:
    kind, selector = form.one_of(_SELECTABLE), form.one_of(("s32", "f32"))
    read = flushed if selector == "f32" and form.has("ftz") else np.asarray
    return Computation((kind,), (kind, kind, selector), lambda a, b, c: _select(a, b, read(c) >= 0))


DECODERS: dict[str, Decoder] = {"mov": _move, "selp": _select_by_predicate, "slct": _select_by_sign}
