"""What Linux says of this machine's CPU."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path("/")
_MIDR_SHIFTS = {"CPU implementer": 24, "CPU variant": 20, "CPU part": 4, "CPU revision": 0}
_MIDR_ARCHITECTURE = 0xF << 16


class Machine(NamedTuple):
    name: str
    cpuid: str
    """In perf's spelling. Empty if the CPU is neither x86 nor Arm."""
    pmus: list[str]
    """A hybrid's kinds of core, or else one that is empty."""
    has_smt: bool
    paranoia: str


def this_machine() -> Machine:
    first = _read("proc/cpuinfo").partition("\n\n")[0]
    info = dict(re.findall(r"^(.*?)\s*: *(.*)$", first, re.MULTILINE))
    cpuid = ",".join(info.get(key, "") for key in ("vendor_id", "cpu family", "model")).strip(",")
    if info.keys() >= _MIDR_SHIFTS.keys():
        cpuid = hex(_MIDR_ARCHITECTURE + sum(int(info[key], 0) << by for key, by in _MIDR_SHIFTS.items()))
    pmus = [pmu for pmu in ("cpu_core", "cpu_atom") if (ROOT / "sys/bus/event_source/devices" / pmu).exists()]
    return Machine(
        info.get("model name") or cpuid or "this CPU",
        cpuid,
        pmus or [""],
        _read("sys/devices/system/cpu/smt/active") == "1",
        _read("proc/sys/kernel/perf_event_paranoid"),
    )


def _read(path: str) -> str:
    file = ROOT / path
    return file.read_text().strip() if file.exists() else ""
