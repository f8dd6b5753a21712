"""The SIMD video instructions, without selectors. nvcc emits vabsdiff, and other code has them inline."""

import numpy as np

from whystall.sim.ptx.computation import DTYPES, Computation, UnsupportedError, Values
from whystall.sim.ptx.opcodes.comparisons import ORDERINGS
from whystall.sim.ptx.opcodes.form import ArrayFunction, Decoder, Form
from whystall.sim.ptx.opcodes.packing import join, split, unsigned

_OPERATIONS: dict[str, ArrayFunction] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vavrg": lambda a, b: a + b + (a + b >= 0) >> 1,
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
}


def _video(form: Form) -> Computation:
    if any(isinstance(operand, str) and "." in operand for operand in form.operands):
        raise UnsupportedError("selectors on its operands are not simulated")
    name, bits = form.opcode[:-1], 32 // int(form.opcode[-1])
    result = "u32" if name == "vset" else form.one_of(("u32", "s32"))
    kinds = (result, form.one_of(("u32", "s32")), form.one_of(("u32", "s32")))
    d_part, a_part, b_part = (DTYPES[f"{kind[0]}{bits}"] for kind in kinds)
    operate = ORDERINGS[form.one_of(ORDERINGS)] if name == "vset" else _OPERATIONS[name]
    mode, limits = form.optional(("add", "sat")), np.iinfo(d_part)

    def apply(a: Values, b: Values, total: Values) -> Values:
        pairs = zip(split(a, a_part), split(b, b_part), strict=True)
        parts = [operate(x.astype(np.int32), y.astype(np.int32)).astype(np.int32) for x, y in pairs]
        if mode == "add":
            return sum(map(unsigned, parts), total)
        return join([(part.clip(limits.min, limits.max) if mode else part).astype(d_part) for part in parts])

    return Computation(("b32",), ("b32",) * 3, apply)


DECODERS: dict[str, Decoder] = {
    f"{name}{count}": _video for name in (*_OPERATIONS, "vset") for count in (2, 4)
}
