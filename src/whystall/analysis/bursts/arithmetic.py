"""Finds what slows a region inside the core: divisions, and chains of dependent operations."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from whystall.analysis.bursts.pipeline import Cause, Change, Event, Hazard, Pipeline, Timing
from whystall.analysis.bursts.recurrences import is_scan
from whystall.analysis.bursts.regions import Region
from whystall.analysis.bursts.traces import Traces
from whystall.analysis.bursts.walks import Walk
from whystall.symbols.instructions import Instruction, Operation

# What takes the place of a division has this latency: a multiplication, or two for integers.
_CYCLES_WITHOUT_DIVISION = {Operation.DIVIDE: 5, Operation.FLOAT_DIVIDE: 3}
# For integers it also takes so many more instructions: to shift, mend the sign and get a remainder.
_ADDED_BY_A_RECIPROCAL = 4
_MAX_SHARE_OF_NEW_DIVISORS = 0.25
_MIN_TURNS_OF_CHAIN = 4
# A fix splits a sum among so many accumulators, or interleaves so many independent inputs.
_CHAINS_AFTER_FIX = 4
_ARITHMETIC = (Operation.INTEGER, Operation.MULTIPLY, Operation.FLOAT, Operation.VECTOR)
_MAX_STRIDE_OF_A_RECORD, _LANES_AFTER_INTERCHANGE = 256, 2


def divisions(
    pipeline: Pipeline, region: Region, walks: Mapping[int, Walk], recurrences: Sequence[Collection[int]]
) -> Iterator[Hazard]:
    instructions, counters = pipeline.traces.instructions, set[int]().union(*recurrences)
    for site in sorted(region.sites):
        instruction, cost = instructions[site], pipeline.costs[site]
        if cycles := _CYCLES_WITHOUT_DIVISION.get(instruction.operation):
            is_integer = instruction.operation is Operation.DIVIDE
            is_invariant = _has_one_divisor(pipeline.traces, region, walks, counters, site)
            figures = {
                "cycles": cost.latency,
                "is_integer": is_integer,
                "is_root": instruction.divisor is None,
                "is_invariant": is_invariant,
            }
            speedup = max(cost.latency / cycles, cost.occupancy / 2, 1)
            added = [Event(site, 1, bubble=_ADDED_BY_A_RECIPROCAL / pipeline.core.width)] * is_integer
            yield Hazard("slow-division", Cause.CORE, [site], figures, [], added, Change({site: speedup}))


def _has_one_divisor(
    traces: Traces, region: Region, walks: Mapping[int, Walk], counters: Collection[int], site: int
) -> bool:
    """Tell whether the divisor derives from nothing that changes from turn to turn."""
    divisor = traces.instructions[site].divisor
    if divisor is None:
        return False
    trace = max(region.traces, key=lambda each: each.sites.count(site))
    varies: list[bool] = []
    verdicts = []
    for each, sources in zip(trace.sites, traces.sources(trace), strict=True):
        instruction = traces.instructions[each]
        is_loaded = any(access.reads for access in instruction.accesses)
        moves_on = is_loaded and each in walks and not sources.stores and bool(set(walks[each].steps) - {0})
        from_memory = moves_on or any(varies[position] for position in sources.stores)
        if each == site:
            writers = (at for at in sources.operands if traces.instructions[trace.sites[at]].writes & divisor)
            verdicts.append(from_memory or any(varies[position] for position in writers))
        is_counter = each in counters and instruction.operation is not Operation.MOVE
        varies.append(is_counter or from_memory or any(varies[position] for position in sources.operands))
    return sum(verdicts) <= _MAX_SHARE_OF_NEW_DIVISORS * len(verdicts)


def chains(
    pipeline: Pipeline,
    region: Region,
    walks: Mapping[int, Walk],
    recurrences: Sequence[Collection[int]],
    timing: Timing,
) -> Iterator[Hazard]:
    """`timing` is of the region without events. A site that is often on its critical path feeds itself."""
    instructions, path = pipeline.traces.instructions, timing.critical_path
    turns = max(path.values(), default=0)
    sites = [site for site, count in path.items() if count >= max(_MIN_TURNS_OF_CHAIN, turns / 4)]
    working = [site for site in sites if instructions[site].operation is not Operation.MOVE]
    loads = [
        site for site in sites if site in walks and any(each.reads for each in instructions[site].accesses)
    ]
    follows_links = any(walks[site].chained for site in loads if set(walks[site].steps) - {0})
    # Divisions and atomics have rules of their own.
    is_special = any(
        instructions[site].is_atomic or instructions[site].operation not in _ARITHMETIC for site in working
    )
    if not (working or follows_links) or is_special:
        return
    kinds = {instructions[site].accumulates for site in working}
    in_memory = any(access.writes for site in sites for access in instructions[site].accesses)
    is_reduction = (
        len(kinds) == 1
        and "" not in kinds
        and not follows_links
        and not is_scan(pipeline.traces, region, walks, sites)
    )
    cycles = sum(pipeline.costs[site].latency * path[site] for site in sites) / turns
    copies = _copies(instructions, recurrences, max(sites, key=path.__getitem__))
    lanes = 1 + any(instructions[site].is_packed for site in working)
    figures = {
        "cycles": cycles + in_memory * pipeline.core.forwarding_cycles,
        "operations": sum(path[site] for site in working) / turns,
        "instructions": timing.steps / turns,
        "issue_cycles": timing.steps / turns / pipeline.core.width,
        "is_reduction": is_reduction,
        "is_float": any(instructions[site].operation is Operation.FLOAT for site in working),
        "in_memory": in_memory,
        "partial_results": max(
            _partial_results([instructions[site] for site in region.sites]), copies * lanes
        ),
        "follows_links": follows_links,
        "has_input": any(set(walk.steps) - {0} for walk in walks.values()),
        "copies": copies,
        "is_restarted": region.is_restarted,
    }
    working.sort(key=lambda site: -pipeline.costs[site].latency * path[site])
    change = Change(chains=dict.fromkeys(set(sites).union(*recurrences), _CHAINS_AFTER_FIX))
    yield Hazard(
        "loop-carried-dependency", Cause.CORE, loads if follows_links else working, figures, change=change
    )


def _copies(instructions: Sequence[Instruction], recurrences: Sequence[Collection[int]], site: int) -> int:
    """Count the recurrences that do the same work as a site's. Several were interleaved on purpose."""

    def work(recurrence: Collection[int]) -> list[tuple[str, str]]:
        own = (instructions[each] for each in recurrence)
        return sorted(
            (each.operation, each.accumulates) for each in own if each.operation is not Operation.MOVE
        )

    wanted = next((work(each) for each in recurrences if site in each), None)
    # A loop's counters look like sums of integers, and so would its pointers like a list's links.
    if not wanted or wanted == [(Operation.INTEGER, "sum")]:
        return 1
    return sum(work(each) == wanted for each in recurrences)


def _partial_results(loop: Sequence[Instruction]) -> int:
    """Count the floating-point values that only accumulate. A vector register holds two at least."""
    folding = [each for each in loop if each.operation is Operation.FLOAT and each.accumulates]
    fresh = frozenset[int]().union(*(each.writes - each.reads for each in loop))
    lanes = {
        register: 1 + each.is_packed for each in folding for register in each.writes & each.reads - fresh
    }
    return sum(lanes.values())


def with_interchange(pipeline: Pipeline, hazard: Hazard, chains: Sequence[Hazard]) -> Hazard:
    """Interchanging a loop that sums down a column also breaks its chain, and lets it be vectorized."""
    reductions = [chain for chain in chains if chain.figures["is_reduction"]]
    if (
        hazard.rule != "strided-access"
        or hazard.figures["stride"] <= _MAX_STRIDE_OF_A_RECORD
        or not reductions
    ):
        return hazard
    if sum(event.mean_cycles for event in hazard.events) < 1:
        return hazard
    is_scalar = not any(pipeline.traces.instructions[site].is_packed for site in reductions[0].sites)
    return replace(
        hazard, change=reductions[0].change._replace(lanes=_LANES_AFTER_INTERCHANGE if is_scalar else 1)
    )
