"""Comparisons, and tests of a number's class."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from whystall.sim.ptx.computation import DTYPES, Computation, UnsupportedError, Values
from whystall.sim.ptx.opcodes.form import FLOATS, HALVES, INTEGERS, UNTYPED, ArrayFunction, Decoder, Form
from whystall.sim.ptx.opcodes.formats import flushed, narrowed, widened
from whystall.sim.ptx.opcodes.packing import join, split

_COMPARABLE = (*UNTYPED, *INTEGERS, *FLOATS)
ORDERINGS: dict[str, ArrayFunction] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED: dict[str, ArrayFunction] = {
    **ORDERINGS,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
}
# Those that end in u hold too when either side is NaN.
_FLOATING: dict[str, ArrayFunction] = {
    **ORDERINGS,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_COMBINATIONS = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_CLASSES: dict[str, ArrayFunction] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: a == a,
    "notanumber": np.isnan,
    # PTX counts zero as normal.
    "normal": lambda a: np.isfinite(a) & ~_is_subnormal(a),
    "subnormal": lambda a: _is_subnormal(a),
}


def _is_subnormal(a: Values) -> Values:
    is_subnormal: Values = (a != 0) & (np.abs(a) < np.finfo(a.dtype).smallest_normal)
    return is_subnormal


def _comparison(form: Form, element: str) -> ArrayFunction:
    choices = _FLOATING if element in FLOATS else ORDERINGS if element.startswith("s") else _UNSIGNED
    compare = choices[form.one_of(choices)]
    if element in ("f16", "f32") and form.has("ftz"):
        return lambda a, b: compare(*(flushed(widened(side, element), element) for side in (a, b)))
    if element in HALVES:
        return lambda a, b: compare(widened(a, element), widened(b, element))
    return compare


def _outcomes(form: Form, kind: str, count: int) -> Computation:
    """Two outcomes are those of a pair's halves, or else one and its opposite."""
    element = kind.removesuffix("x2")
    compare, combination = _comparison(form, element), form.optional(_COMBINATIONS)

    def outcomes(a: Values, b: Values) -> Sequence[Values]:
        if kind != element:
            return list(map(compare, split(a, DTYPES[element]), split(b, DTYPES[element])))
        outcome = compare(a, b)
        return (outcome, ~outcome)

    results = ("pred",) * count
    if combination is None:
        return Computation(results, (kind, kind), compare if count == 1 else outcomes)
    combine = _COMBINATIONS[combination]
    if count == 1:
        return Computation(results, (kind, kind, "pred"), lambda a, b, c: combine(compare(a, b), c))
    return Computation(results, (kind, kind, "pred"), lambda a, b, c: [combine(x, c) for x in outcomes(a, b)])


def _set_predicate(form: Form) -> Computation:
    kind = form.one_of(_COMPARABLE)
    return _outcomes(form, kind, 2 if kind.endswith("x2") or form.results == 2 else 1)


def _set(form: Form) -> Computation:
    """True is 1.0 in a floating-point result, and every bit in an integer."""
    result, kind = form.one_of(("u16", "s16", "u32", "s32", "f32", *HALVES)), form.one_of(_COMPARABLE)
    is_pair, element = kind.endswith("x2"), result.removesuffix("x2")
    if (result not in ("u32", "s32", kind)) if is_pair else result != element:
        raise UnsupportedError(f"a .{kind} cannot give a .{result}")
    if element in HALVES:
        choices = narrowed(np.array([0, 1], np.float32), element)
    else:
        choices = np.array([0, 1 if result == "f32" else -1]).astype(np.uint16 if is_pair else DTYPES[result])
    outcomes = _outcomes(form, kind, 1 + is_pair)
    decide = cast(ArrayFunction, outcomes.apply)

    def apply_to_pair(*sources: Values) -> Values:
        return join([choices.take(half) for half in decide(*sources)]).view(DTYPES[result])

    apply = apply_to_pair if is_pair else lambda *sources: choices.take(decide(*sources))
    return Computation((result,), outcomes.sources, apply)


DECODERS: dict[str, Decoder] = {
    "setp": _set_predicate,
    "set": _set,
    "testp": lambda form: Computation(
        ("pred",), (form.one_of(("f32", "f64")),), _CLASSES[form.one_of(_CLASSES)]
    ),
}
