"""Finds what starves a region of instructions: mispredicted branches, and code that no cache holds."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from whystall.analysis.bursts.footprint import Footprint, estimate_count
from whystall.analysis.bursts.pipeline import Cause, Event, Hazard
from whystall.analysis.bursts.recurrences import reached_from
from whystall.analysis.bursts.regions import Region
from whystall.analysis.bursts.selects import added_instructions
from whystall.analysis.bursts.traces import Trace, Traces
from whystall.analysis.bursts.walks import Walk
from whystall.hardware.core import Core
from whystall.symbols.instructions import Operation

MISPREDICTS = "unpredictable-branches"
_OWN_HISTORIES, _SHARED_HISTORIES = (1, 2, 3, 4, 6), (1, 2, 4, 8)
_MIN_OUTCOMES = 12
# Real predictors remember far more than a burst shows, and learn most of what is as rare as this.
_MIN_MISPREDICT_RATE = 0.06
_MIN_REPEATS, _MIN_AGREEMENT = 8, 0.95
_MIN_RUNS_OF_FIXED_LENGTH = 2
# A select costs at least this much more than a branch that is predicted.
_BRANCHLESS_EXTRA_CYCLES = 0.4
# A comparison's result becomes an address after so long.
_CYCLES_TO_SELECT = 3

# A line is taken to be new only after so many steps, by which any small loop has turned.
_STEPS_TO_SEE_A_LOOP = 200
_MIN_BURSTS_TO_JUDGE_FETCH = 2


class Outcome(NamedTuple):
    target: int
    history: tuple[int, ...] = ()
    """These are the targets of the branches before it, the latest first."""
    element: tuple[int, int] | None = None
    """If it tests what a walk along an array has loaded, these are the walk's site and the address."""


def mispredicts(
    traces: Traces, region: Region, walks: Mapping[int, Walk], consumers: Mapping[int, set[int]], core: Core
) -> Iterator[Hazard]:
    in_order = {site: length for site, walk in walks.items() if (length := walk.length_in_order)}
    runs = defaultdict[int, list[list[Outcome]]](list)
    for trace in region.traces:
        for site, outcomes in _outcomes(traces, trace, in_order).items():
            if site in region.sites and len(traces.successors[site]) > 1:
                runs[site].append(outcomes)
    for site, bursts in runs.items():
        count, targets = sum(map(len, bursts)), traces.successors[site]
        if count < _MIN_OUTCOMES or _is_learnt_by_heart(bursts, in_order, core):
            continue
        if (rate := mispredict_rate(bursts)) >= _MIN_MISPREDICT_RATE:
            figures = {
                "rate": rate,
                "outcomes": count,
                "targets": len(targets),
                "usual_share": max(targets.values()) / targets.total(),
                "is_indirect": traces.instructions[site].is_indirect,
            }
            flush = Event(site, rate, bubble=core.mispredict_cycles, flushes=True)
            # An indirect branch is mended by putting its targets in order, so its sides do not matter.
            added = 0 if figures["is_indirect"] else added_instructions(traces, region, walks, site)
            if added is None:
                yield Hazard(MISPREDICTS, Cause.MISPREDICTS, [site], figures, [flush], has_fix=False)
                continue
            selecting = Event(site, 1, bubble=max(added / core.width, _BRANCHLESS_EXTRA_CYCLES))
            figures["steers"] = not figures["is_indirect"] and _steers_its_input(
                traces, region, walks, consumers, site
            )
            if figures["steers"]:
                # Without the branch nothing is guessed, so each turn waits for the last comparison.
                selecting = Event(site, 1, bubble=_CYCLES_TO_SELECT, flushes=True)
            yield Hazard(MISPREDICTS, Cause.MISPREDICTS, [site], figures, [flush], [selecting])


def _steers_its_input(
    traces: Traces, region: Region, walks: Mapping[int, Walk], consumers: Mapping[int, set[int]], branch: int
) -> bool:
    """Tell whether the side that a branch takes decides what it tests next, as in a merge or a search."""
    onward = {site: traces.successors.get(site, ()) for site in region.sites - {branch}}
    sides = [{target} | reached_from([target], onward) for target in traces.successors[branch]]
    steered = reached_from(set.union(*sides) - set.intersection(*sides), consumers)
    # A compiler may copy a plain increment into both sides, but then the stride stays the same.
    loads = [site for site in steered & walks.keys() if walks[site].stride is None]
    return branch in reached_from(loads, consumers)


def _outcomes(traces: Traces, trace: Trace, in_order: Collection[int]) -> dict[int, list[Outcome]]:
    outcomes, element_in = defaultdict[int, list[Outcome]](list), dict[int, tuple[int, int] | None]()
    history: tuple[int, ...] = ()
    for site, addresses, target in zip(trace.sites, trace.addresses, trace.sites[1:], strict=False):
        instruction = traces.instructions[site]
        sources = map(element_in.get, sorted(instruction.reads | instruction.address_registers))
        element = (site, addresses[0]) if site in in_order else next(filter(None, sources), None)
        element_in |= dict.fromkeys(instruction.writes, element)
        if instruction.operation is Operation.BRANCH or instruction.is_indirect:
            outcomes[site].append(Outcome(target, history, element))
            if len(traces.successors[site]) > 1:
                history = (target, *history[: max(_SHARED_HISTORIES) - 1])
    return outcomes


def _is_learnt_by_heart(
    bursts: Sequence[Sequence[Outcome]], lengths: Mapping[int, float], core: Core
) -> bool:
    """A branch on a short array that stays the same repeats itself, which no one burst shows."""
    first_targets: dict[tuple[int, int], int] = {}
    repeats = agreements = 0
    for target, _, element in chain.from_iterable(bursts):
        if element and lengths[element[0]] <= core.remembered_outcomes:
            repeats += element in first_targets
            agreements += first_targets.get(element) == target
            first_targets.setdefault(element, target)
    return repeats >= _MIN_REPEATS and agreements >= _MIN_AGREEMENT * repeats


def mispredict_rate(bursts: Sequence[Sequence[Outcome]]) -> float:
    """Give the error of the best of several predictors on one branch."""
    targets = [[outcome.target for outcome in burst] for burst in bursts]
    if _has_fixed_trip_count(targets):
        return 0
    rates = [_error([((), target) for burst in targets for target in burst])]
    # A branch that differs only from one burst to the next is predicted by its last outcome.
    changes = [before != after for own in targets for before, after in pairwise(own)]
    rates.append(sum(changes) / max(len(changes), 1))
    for length in _OWN_HISTORIES:
        rates.append(
            _error([(tuple(own[n - length : n]), own[n]) for own in targets for n in range(length, len(own))])
        )
    for length in _SHARED_HISTORIES:
        outcomes = (outcome for burst in bursts for outcome in burst)
        rates.append(
            _error([(before[:length], target) for target, before, _ in outcomes if len(before) >= length])
        )
    # With few outcomes, each may speak against itself. No predictor does worse than chance.
    return min(*rates, 1 - 1 / len({target for burst in targets for target in burst}))


def _error(outcomes: Sequence[tuple[tuple[int, ...], int]]) -> float:
    """Predict each outcome from all the others with the same history. It never learns from itself."""
    if len(outcomes) < _MIN_OUTCOMES:
        return 1
    by_history = defaultdict[tuple[int, ...], Counter[int]](Counter)
    for history, target in outcomes:
        by_history[history][target] += 1
    overall, wrong = Counter(target for _, target in outcomes), 0.0
    for counts in by_history.values():
        for target, count in counts.items():
            others = counts - Counter([target]) or overall
            best = [each for each, votes in others.items() if votes == max(others.values())]
            wrong += count * (1 - (target in best) / len(best))
    return wrong / len(outcomes)


def _has_fixed_trip_count(bursts: Sequence[Sequence[int]]) -> bool:
    """A burst cuts its first and last runs of equal outcomes short, so only those between count."""
    runs = [
        run
        for burst in bursts
        for run in [(target, len(list(same))) for target, same in groupby(burst)][1:-1]
    ]
    lengths = Counter(runs)
    is_steady = len(lengths) == len({target for target, _ in runs}) <= 2
    return is_steady and max(lengths.values(), default=0) >= _MIN_RUNS_OF_FIXED_LENGTH


def code_footprint(regions: Sequence[Region], core: Core, sample_cost: float) -> float:
    """Estimate the bytes of hot code, from how often two samples fall on the same line of it."""
    samples = defaultdict[tuple[str, int], float](float)
    for region in regions:
        for (module, offset), cost in region.cost_at.items():
            samples[module, offset // core.line_bytes] += cost / sample_cost
    return estimate_count(Counter(map(round, samples.values()))) * core.line_bytes


def fetch_misses(traces: Traces, region: Region, core: Core, code_bytes: float) -> Iterator[Hazard]:
    """Where the hot code is larger than its cache, each line that a burst has not just run may miss."""
    miss_rate = Footprint(code_bytes).miss_rate(core.instruction_cache_bytes)
    long = [trace for trace in region.traces if len(trace) > _STEPS_TO_SEE_A_LOOP]
    if not miss_rate or len(long) < _MIN_BURSTS_TO_JUDGE_FETCH:
        return
    new_lines, steps = 0, 0
    for trace in long:
        seen: set[tuple[str, int]] = set()
        for position, site, _ in region.steps(trace):
            module, offset = traces.places[site]
            line = module, offset // core.line_bytes
            if position >= _STEPS_TO_SEE_A_LOOP:
                new_lines, steps = new_lines + (line not in seen), steps + 1
            seen.add(line)
    if new_lines:
        bubble = core.fetch_miss_cycles * miss_rate * new_lines / steps
        figures = {
            "code_bytes": code_bytes,
            "cache_bytes": core.instruction_cache_bytes,
            "run": steps / new_lines,
        }
        events = [Event(site, 1, bubble=bubble) for site in region.sites]
        yield Hazard("instruction-misses", Cause.FETCH, [], figures, events)
