"""Describes the core that the program ran on, from what Linux says of this machine."""

import re
from contextlib import suppress

from msgspec.structs import replace

from whystall.hardware.core import Core, core_with_id
from whystall.record import machine

_SIZE = re.compile(r"(\d+)([KMG]?)")
_SIZE_SHIFTS = {"": 0, "K": 10, "M": 20, "G": 30}


def this_core() -> Core:
    core = core_with_id(machine.this_machine().cpuid)
    found = _caches()
    caches = [
        replace(usual, size=min(size, core.max_cache_bytes), ways=ways or usual.ways)
        for level, usual in enumerate(core.caches, 1)
        for size, ways in [found.get((level, "Data")) or found.get((level, "Unified")) or (0, 0)]
        if size
    ]
    instruction_cache, _ = found.get((1, "Instruction"), (core.instruction_cache_bytes, 0))
    if _is_virtual():
        core = replace(
            core,
            page_walk_cycles=core.nested_page_walk_cycles,
            walk_left_by_huge_pages=core.nested_walk_left_by_huge_pages,
        )
    return replace(core, caches=caches or core.caches, instruction_cache_bytes=instruction_cache)


def _caches() -> dict[tuple[int, str], tuple[int, int]]:
    """Give the size and the ways of each level and type of cache."""
    caches = {}
    for folder in machine.ROOT.glob("sys/devices/system/cpu/cpu0/cache/index*"):
        with suppress(OSError, ValueError):
            level, kind, size, ways = (
                (folder / name).read_text().strip()
                for name in ("level", "type", "size", "ways_of_associativity")
            )
            if found := _SIZE.fullmatch(size):
                caches[int(level), kind] = int(found[1]) << _SIZE_SHIFTS[found[2]], int(ways)
    return caches


def _is_virtual() -> bool:
    with suppress(OSError):
        return " hypervisor" in (machine.ROOT / "proc/cpuinfo").read_text(errors="replace")
    return False
