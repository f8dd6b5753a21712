"""The meaning of each instruction that only computes. Every choice is made here, once, when decoding."""

from whystall.sim.ptx.computation import Computation, UnsupportedError
from whystall.sim.ptx.opcodes import (
    bits,
    comparisons,
    conversions,
    floats,
    integers,
    moves,
    products,
    video,
    warps,
)
from whystall.sim.ptx.opcodes.form import Form
from whystall.sim.ptx.opcodes.matrix_transfers import fragments
from whystall.symbols.ptx import Instruction

__all__ = ["computation", "fragments"]

_DECODERS = {
    **bits.DECODERS,
    **comparisons.DECODERS,
    **conversions.DECODERS,
    **integers.DECODERS,
    **moves.DECODERS,
    **products.DECODERS,
    **video.DECODERS,
    **warps.DECODERS,
}


def computation(instruction: Instruction) -> Computation:
    """Raises UnsupportedError unless its opcode, each modifier and its number of operands are understood."""
    form = Form(instruction)
    decode = (form.has_float_type and floats.DECODERS.get(form.opcode)) or _DECODERS.get(form.opcode)
    if decode is None:
        raise UnsupportedError("it is not simulated")
    decoded = decode(form)
    form.finish()
    results, sources = len(decoded.results), len(decoded.sources)
    if (results, sources) != (form.results, form.sources):
        raise UnsupportedError(f"it is simulated only with {results} results and {sources} sources")
    return decoded
