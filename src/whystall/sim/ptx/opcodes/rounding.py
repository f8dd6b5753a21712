"""Rounding other than to nearest, done by the host's own floating-point unit."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache

from whystall.sim.ptx.computation import UnsupportedError, Values
from whystall.sim.ptx.opcodes.form import ArrayFunction

ROUNDINGS = ("rn", "rz", "rm", "rp")

# The constants of <fenv.h>.
_X86 = {"rn": 0, "rm": 0x400, "rp": 0x800, "rz": 0xC00}
_ARM = {"rn": 0, "rp": 0x400000, "rm": 0x800000, "rz": 0xC00000}
_MODES = {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}


def rounded(rounding: str | None, operate: ArrayFunction) -> ArrayFunction:
    """`operate` must round only once. The mode belongs to the calling thread, and is restored at once."""
    if rounding is None or rounding == "rn":
        return operate
    if not (modes := _MODES.get(platform.machine())):
        raise UnsupportedError(f".{rounding} is not simulated on this kind of computer")
    set_mode, mode, nearest = _fesetround(), modes[rounding], modes["rn"]

    def apply(*sources: Values) -> Values:
        try:
            set_mode(mode)
            return operate(*sources)
        finally:
            set_mode(nearest)

    return apply


@cache
def _fesetround() -> Callable[[int], object]:
    # Python itself is linked with the mathematical library.
    return ctypes.CDLL(None).fesetround
