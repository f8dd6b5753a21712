"""Loads from cores.toml the figures of a core that the models of bursts use. Times are in cycles."""

import math
import re
from importlib.resources import files
from typing import Any

import msgspec

from whystall.hardware import Table, decode
from whystall.hardware.cpu import cpu_with_id


class Level(Table):
    """A cache, or the main memory."""

    size: int
    ways: int
    cycles: float
    """A load from here takes so much longer than one from the first level."""
    stream_cycles: float
    """Lines that are read in order come from here so far apart."""


class Cost(Table):
    latency: float
    """The result is ready after so long, not counting any load."""
    occupancy: float
    """The next operation of its kind can start after so long."""


class Core(Table):
    width: float
    window: int
    """So many instructions can be under way."""
    scheduler: int
    """So many of them can wait for their operands. That limits how many misses overlap."""
    mispredict_cycles: float
    remembered_outcomes: int
    """The predictor learns by heart a sequence of about so many outcomes that comes again and again."""
    load_cycles: float
    forwarding_cycles: float
    """A load gets the value of an earlier store after so long."""
    integer_forwarding_cycles: float
    """For an integer it takes so long. Newer cores pass that on in a register."""
    blocked_load_cycles: float
    """A load that needs more than the last store wrote waits so long."""
    atomic_cycles: float
    line_transfer_cycles: float
    """A line that another core has written takes so long to come."""
    misses_in_flight: int
    fetch_miss_cycles: float
    line_bytes: int
    page_bytes: int
    tlb_entries: int
    first_tlb_entries: int
    second_tlb_cycles: float
    page_walk_cycles: float
    """A walk takes so long if the caches hold the page tables."""
    nested_page_walk_cycles: float
    """In a virtual machine it takes so long, since it goes through the host's tables too."""
    page_walkers: int
    """So many walks can be under way."""
    walk_left_by_huge_pages: float
    """Huge pages leave this part of the walks' time."""
    nested_walk_left_by_huge_pages: float
    """In a virtual machine they leave more, since the TLB takes the smaller of our page and the host's."""
    vector_bytes: int
    """Compilers use vectors of this size unless they are told of the CPU."""
    instruction_cache_bytes: int
    max_cache_bytes: int
    caches: list[Level]
    memory: Level
    operations: dict[str, Cost]
    integer_division: Cost | None = None
    """This overrules llvm-mca, which gives the time of the longest quotient, or of an older divider."""


def core_with_id(cpuid: str) -> Core:
    """Describe a core by the id that perf gives it. One that is not known gets the usual figures."""
    tables = decode(files(__package__) / "cores.toml", dict[str, dict[str, Any]])
    figures, cpu = tables["usual"], cpu_with_id(cpuid, "")
    if cpu and (width := float(cpu.define["width"].evaluate(lambda _name: math.nan))) > 0:
        figures["width"] = width
    for name, own in tables["cores"].items():
        if (cpu and name == cpu.name) or re.fullmatch(name, cpuid):
            figures |= own
    return msgspec.convert(figures, Core)
