"""What the text of an AMD instruction tells."""

import re

# A counter of outstanding instructions is an operand of s_waitcnt, or since gfx12 a part of the opcode.
_COUNTERS = {
    **dict.fromkeys(("vm", "vs", "load", "store", "sample", "bvh"), "vector_memory"),
    "lgkm": "lds_or_scalar",
    "ds": "lds",
    "km": "scalar_memory",
}
_COUNTER = re.compile(r"(?<![a-z])([a-z]+)cnt")
_MATRIX = "v_(mfma|smfmac|wmma|swmmac)"
_PIPELINES = {
    _MATRIX: "matrix_units",
    "v_": "vector_alu",
    "ds_": "lds",
    "(global|flat|t?buffer|scratch|image)_": "vector_memory",
    "s_": "scalar_units",
}
_VECTOR_KINDS = ("valu", "dual_valu", "tex", "flat", "lds", "lds_direct", "export")


def waited_for(instruction: str) -> str:
    counters = _COUNTER.findall(instruction.removeprefix("s_waitcnt"))
    kinds = {_COUNTERS.get(counter, "other") for counter in counters} or {"other"}
    return kinds.pop() if len(kinds) == 1 else "several"


def pipeline_of(instruction: str) -> str:
    return next((name for start, name in _PIPELINES.items() if re.match(start, instruction)), "other")


def heeds_mask(instruction: str, kind: str) -> bool:
    """Whether EXEC says how many lanes it works for. `kind` is the hardware's type of it."""
    return kind in _VECTOR_KINDS and not re.match(f"{_MATRIX}|v_(read|readfirst|write)lane", instruction)
