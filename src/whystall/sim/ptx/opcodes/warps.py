"""Instructions by which the lanes of a warp exchange values. Each lane may name its own members."""

from collections.abc import Callable

import numpy as np

from whystall.sim.ptx.computation import DTYPES, Computation, Values
from whystall.sim.ptx.opcodes.form import ArrayFunction, Decoder, Form

_LANES = np.arange(32, dtype=np.int32)

_SOURCE_LANES: dict[str, ArrayFunction] = {
    "up": lambda operand, segment: _LANES - operand,
    "down": lambda operand, segment: _LANES + operand,
    "bfly": lambda operand, segment: _LANES ^ operand,
    "idx": lambda operand, segment: _LANES & segment | operand & ~segment,
}
_VOTES: dict[str, ArrayFunction] = {
    "ballot": lambda ayes, voters: ayes,
    "any": lambda ayes, voters: ayes != 0,
    "all": lambda ayes, voters: ayes == voters,
    "uni": lambda ayes, voters: (ayes == 0) | (ayes == voters),
}
_REDUCTIONS: dict[str, tuple[np.ufunc, Callable[["np.iinfo[np.int32]"], int]]] = {
    "add": (np.add, lambda limits: 0),
    "min": (np.minimum, lambda limits: limits.max),
    "max": (np.maximum, lambda limits: limits.min),
    "and": (np.bitwise_and, lambda limits: limits.min | limits.max),
    "or": (np.bitwise_or, lambda limits: 0),
    "xor": (np.bitwise_xor, lambda limits: 0),
}
"""Each with the value that changes nothing."""


def _ballot(holds: Values) -> Values:
    """Turns a last axis of 32 into a mask, on an axis of one."""
    return np.packbits(np.ascontiguousarray(holds), axis=-1, bitorder="little").view(np.uint32)


def _lanes_of(masks: Values) -> Values:
    """Adds an axis of 32."""
    as_bytes = np.ascontiguousarray(masks)[..., None].view(np.uint8)
    return np.unpackbits(as_bytes, axis=-1, bitorder="little").view(np.bool_)


def _compact(values: Values) -> Values:
    """A single value if all lanes have the same, which is usual and saves most of the work."""
    first = values.flat[:1]
    return first if not any(values.strides) or (values == first).all() else values


def _spread(values: Values, active: Values) -> Values:
    return values if values.shape == active.shape else np.broadcast_to(values, active.shape).copy()


def _collective(
    results: tuple[str, ...], sources: tuple[str, ...], apply: Callable[..., list[Values]]
) -> Computation:
    """`apply` may give more results than are wanted, and each in any shape that broadcasts."""

    def spread(active: Values, *values: Values) -> Values | list[Values]:
        wanted = [_spread(result, active) for result in apply(active, *values)[: len(results)]]
        return wanted if len(wanted) > 1 else wanted[0]

    return Computation(results, sources, spread, is_collective=True)


def _shuffle(form: Form) -> Computation:
    kind, mode, has_members = form.one_of(("b32",)), form.one_of(_SOURCE_LANES), form.has("sync")
    source_lane, is_within = _SOURCE_LANES[mode], np.greater_equal if mode == "up" else np.less_equal

    def apply(active: Values, values: Values, operand: Values, control: Values, *_: Values) -> list[Values]:
        operand, control = _compact(operand) & 31, _compact(control)
        segment = control >> 8 & 31
        wanted = source_lane(operand, segment)
        is_valid = is_within(wanted, _LANES & segment | control & 31 & ~segment)
        lanes, values = np.where(is_valid, wanted, _LANES), _spread(values, active)
        if lanes.ndim == 1:
            return [values.take(lanes, axis=1), is_valid]
        return [values.take(lanes + 32 * np.arange(len(values))[:, None]), is_valid]

    results = (kind, "pred") if form.results == 2 else (kind,)
    return _collective(results, (kind, "s32", "s32") + ("b32",) * has_members, apply)


def _vote(form: Form) -> Computation:
    mode, has_members = form.one_of(_VOTES), form.has("sync")
    decide = _VOTES[mode]

    def apply(active: Values, holds: Values, *members: Values) -> list[Values]:
        voters = _ballot(active) & _compact(members[0]) if members else _ballot(active)
        return [decide(_ballot(holds & active) & voters, voters)]

    result = form.one_of(("b32",) if mode == "ballot" else ("pred",))
    return _collective((result,), ("pred",) + ("b32",) * has_members, apply)


def _match(form: Form) -> Computation:
    form.one_of(("sync",))
    kind, needs_all = form.one_of(("b32", "b64")), form.one_of(("any", "all")) == "all"

    def apply(active: Values, values: Values, members: Values) -> list[Values]:
        values, present = _spread(values, active), _ballot(active) & members
        peers = _ballot(values[:, :, None] == values[:, None, :])[..., 0] & present
        return [present * (peers == present), peers == present] if needs_all else [peers]

    return _collective(("b32", "pred") if needs_all and form.results == 2 else ("b32",), (kind, "b32"), apply)


def _reduce(form: Form) -> Computation:
    form.one_of(("sync",))
    kind, (combine, neutral) = form.one_of(("u32", "s32", "b32")), _REDUCTIONS[form.one_of(_REDUCTIONS)]
    dtype = DTYPES[kind]
    nothing = dtype.type(neutral(np.iinfo(dtype)))

    def apply(active: Values, values: Values, members: Values) -> list[Values]:
        counted = _lanes_of(_ballot(active) & _compact(members))
        terms = np.where(counted, _spread(values, active)[:, None, :], nothing)
        return [combine.reduce(terms, axis=-1, dtype=dtype)]

    return _collective((kind,), (kind, "b32"), apply)


DECODERS: dict[str, Decoder] = {
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
    "activemask": lambda form: _collective((form.one_of(("b32",)),), (), lambda active: [_ballot(active)]),
}
