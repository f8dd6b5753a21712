"""Logic, shifts and bit fields. NumPy, like PTX, shifts every bit out when the amount is too large."""

from functools import partial, reduce

import numpy as np

from whystall.sim.ptx.computation import DTYPES, Computation, UnsupportedError, Values
from whystall.sim.ptx.opcodes.form import INTEGERS, UNTYPED, Decoder, Form, alike, plain, width
from whystall.sim.ptx.opcodes.packing import join, unsigned

_LOGICAL = (*UNTYPED, "pred")
_WORDS = ("b32", "b64")
_NUMBERS = ("u32", "s32", "u64", "s64")
_NOT_FOUND = np.uint32(0xFFFFFFFF)
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
# What each mode of prmt means, as a generic selector for each value of its two lowest bits.
_SELECTORS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _shift(operate: np.ufunc, form: Form) -> Computation:
    kind = form.one_of((*UNTYPED, *INTEGERS))
    dtype, bits = DTYPES[kind], width(kind)
    if dtype == np.uint32:
        return alike(kind, 2, operate)
    return Computation((kind,), (kind, "u32"), lambda a, by: operate(a, np.minimum(by, bits).astype(dtype)))


def _limit(form: Form) -> partial[Values]:
    if form.one_of(("clamp", "wrap")) == "clamp":
        return partial(np.minimum, np.uint32(32))
    return partial(np.bitwise_and, np.uint32(31))


def _funnel_shift(form: Form) -> Computation:
    kind, limit = form.one_of(("b32",)), _limit(form)
    if form.one_of(("l", "r")) == "l":
        return alike(kind, 3, lambda low, high, by: high << limit(by) | low >> 32 - limit(by))
    return alike(kind, 3, lambda low, high, by: high << 32 - limit(by) | low >> limit(by))


def _truth_table(form: Form) -> Computation:
    table = form.operands[-1] if form.operands else None
    if not isinstance(table, int):
        raise UnsupportedError("its table must be a number")
    rows = [row for row in range(8) if table >> row & 1]

    def apply(a: Values, b: Values, c: Values, _: Values) -> Values:
        x, y, z = (~a, a), (~b, b), (~c, c)
        terms = (x[row >> 2] & y[row >> 1 & 1] & z[row & 1] for row in rows)
        return reduce(np.bitwise_or, terms, np.zeros(1, np.uint32))

    return alike(form.one_of(("b32",)), 4, apply)


def _permute(a: Values, b: Values, selector: Values) -> Values:
    pool = join((a, b))

    def pick(nibble: Values) -> Values:
        byte = (pool >> (nibble & 7) * 8).astype(np.int8)
        # Its fourth bit asks for the sign in every place.
        picked: Values = byte >> ((nibble >> 3 & 1) * 7).astype(np.int8)
        return picked

    return join([pick(selector >> start) for start in (0, 4, 8, 12)])


def _permute_bytes(form: Form) -> Computation:
    kind = form.one_of(("b32",))
    if mode := form.optional(_SELECTORS):
        selectors = np.array(_SELECTORS[mode], np.uint32)
        return alike(kind, 3, lambda a, b, c: _permute(a, b, selectors[c & 3]))
    return alike(kind, 3, _permute)


def _population(values: Values) -> Values:
    return np.bitwise_count(values).astype(np.uint32)


def _length(values: Values) -> Values:
    """The position of the highest set bit, plus one."""
    if values.itemsize == 8:
        high = (values >> 32).astype(np.uint32)
        return np.where(high, _length(high) + 32, _length(values.astype(np.uint32)))
    exponents: Values = np.frexp(values.astype(np.float64))[1]
    return exponents.astype(np.uint32)


def _count(form: Form) -> Computation:
    kind = form.one_of(_WORDS)
    bits = width(kind)
    return Computation(
        ("u32",), (kind,), _population if form.opcode == "popc" else lambda a: bits - _length(a)
    )


def _find_highest(form: Form) -> Computation:
    kind, is_shift = form.one_of(_NUMBERS), form.has("shiftamt")
    bits = width(kind)

    def apply(a: Values) -> Values:
        length = _length(unsigned(np.where(a < 0, ~a, a)))
        return np.where(length, bits - length if is_shift else length - 1, _NOT_FOUND)

    return Computation(("u32",), (kind,), apply)


def _find_nth(mask: Values, base: Values, offset: Values) -> Values:
    direction, wanted = np.sign(offset), np.maximum(np.abs(offset), 1)
    found, seen = np.full(1, _NOT_FOUND), np.zeros(1, np.int32)
    for step in range(32):
        position = base + unsigned(direction * step)
        is_set = mask >> position & 1 == 1
        seen = seen + is_set
        found = np.where(is_set & (seen == wanted) & (offset != -(2**31)), position, found)
    return found


def _reverse(a: Values) -> Values:
    reversed_bytes: Values = _REVERSED_BYTES[a.byteswap().view(np.uint8)]
    return reversed_bytes.view(a.dtype)


def _ones(count: Values, like: Values) -> Values:
    """A mask of the lowest bits, of the type of `like`."""
    mask: Values = ~(~like.dtype.type(0) << count.astype(like.dtype))
    return mask


def _extract(a: Values, start: Values, length: Values) -> Values:
    start, length = (start & 0xFF).astype(a.dtype), (length & 0xFF).astype(a.dtype)
    return _extended(a >> start, length)


def _extended(a: Values, length: Values) -> Values:
    """Its lowest bits, with their sign if its type has one."""
    bits = 8 * a.itemsize
    unused = (bits - np.minimum(length, bits)).astype(a.dtype)
    extended: Values = a << unused >> unused
    return extended


def _insert(field: Values, into: Values, start: Values, length: Values) -> Values:
    start = (start & 0xFF).astype(into.dtype)
    mask = _ones(length & 0xFF, into) << start
    inserted: Values = into & ~mask | field << start & mask
    return inserted


def _field(form: Form) -> Computation:
    if form.opcode == "bfe":
        kind = form.one_of(_NUMBERS)
        return Computation((kind,), (kind, "u32", "u32"), _extract)
    kind = form.one_of(_WORDS)
    return Computation((kind,), (kind, kind, "u32", "u32"), _insert)


def _mask(form: Form) -> Computation:
    kind, limit = form.one_of(("b32",)), _limit(form)
    return alike(kind, 2, lambda start, length: _ones(limit(length), start) << limit(start))


def _extend(form: Form) -> Computation:
    kind, limit = form.one_of(("u32", "s32")), _limit(form)
    return Computation((kind,), (kind, "u32"), lambda a, length: _extended(a, limit(length)))


DECODERS: dict[str, Decoder] = {
    "and": plain(_LOGICAL, 2, np.bitwise_and),
    "or": plain(_LOGICAL, 2, np.bitwise_or),
    "xor": plain(_LOGICAL, 2, np.bitwise_xor),
    "not": plain(_LOGICAL, 1, np.invert),
    "cnot": plain(UNTYPED, 1, lambda a: (a == 0).astype(a.dtype)),
    "lop3": _truth_table,
    "shl": partial(_shift, np.left_shift),
    "shr": partial(_shift, np.right_shift),
    "shf": _funnel_shift,
    "prmt": _permute_bytes,
    "popc": _count,
    "clz": _count,
    "bfind": _find_highest,
    "fns": lambda form: Computation((form.one_of(("b32",)),), ("b32", "u32", "s32"), _find_nth),
    "brev": plain(_WORDS, 1, _reverse),
    "bfe": _field,
    "bfi": _field,
    "bmsk": _mask,
    "szext": _extend,
}
