"""Divides each region's measured time among causes, and says what the fix of each hazard would save.

The region is timed with all its hazards, and again with each cause or hazard taken away. The samples then
correct that. A clock sample lands just after the instruction that held up retirement, so a load that really
misses has a heap of samples in its *shadow*, the next few instructions. A heap that lies in no shadow, and
that the pipeline does not foresee, is time that stays unexplained.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from whystall.analysis.bursts import arithmetic, calls, control, vectors
from whystall.analysis.bursts.memory import MemoryModel
from whystall.analysis.bursts.pipeline import NO_CHANGE, Cause, Change, Event, Hazard, Pipeline, Timing
from whystall.analysis.bursts.recurrences import find_consumers, find_recurrences
from whystall.analysis.bursts.regions import Region, find_regions
from whystall.analysis.bursts.sharing import SharingModel
from whystall.analysis.bursts.traces import CodePlace, Trace
from whystall.analysis.bursts.walks import Walks
from whystall.symbols.instructions import Operation

_Key = TypeVar("_Key")

_MAX_TIMED_TRACES, _MAX_TIMED_STEPS = 12, 1600
# A region that is too small for advice only adds its bit to the tree, so a rough timing serves.
_MAX_TIMED_STEPS_OF_SMALL_REGION = 300
# Fewer steps say nothing of a steady state.
_MIN_STEPS = 40
# A region with less of the time, or too few samples to check the models, gets no advice.
_MIN_SHARE_FOR_FIXES = 0.02
# After a mispredict, the sample lands behind the first slow instruction of the right path.
_SHADOW_STEPS = {Cause.MEMORY: 3, Cause.MISPREDICTS: 6}
_MAX_FAIR_SHARE = 0.85
# The samples may scale the time of events within these bounds.
_FACTORS, _BISECTIONS = {Cause.MEMORY: (1 / 64, 4), Cause.MISPREDICTS: (1 / 16, 1.5)}, 4
_MIN_SAMPLES_TO_CORRECT = 30
# A heap is unexplained as far as it passes so many times the modelled share, and this much more.
_TOLERATED_FACTOR, _TOLERATED_SHARE = 3, 0.04
_MIN_SAMPLES_OF_HEAP = 15
# Fewer visits cannot show that the branches and loads around an instruction are harmless.
_MIN_VISITS_TO_CLEAR = 4


class Suspect(NamedTuple):
    """A mechanism in one region."""

    rule: str
    path: list[CodePlace]
    """The instruction comes first, and then its callers. If no one instruction is at fault, this is empty."""
    figures: dict[str, float]
    """They include the parts of its time that are `lost` to the cause, `added` by it, and `saved`."""


class Explanation(NamedTuple):
    region: Region
    shares_at: dict[CodePlace, dict[Cause, float]]
    """These divide the time at each of the region's instructions. What they leave is unexplained."""
    suspects: list[Suspect]


def explain(
    pipeline: Pipeline, cost_at: Mapping[CodePlace, float], sample_cost: float
) -> Iterator[Explanation]:
    traces, core, total = pipeline.traces, pipeline.core, sum(cost_at.values())
    regions, sharing = find_regions(traces, cost_at), SharingModel(traces, core)
    code_bytes = control.code_footprint(regions, core, sample_cost)
    for region in regions:
        is_large = region.cost >= max(_MIN_SHARE_FOR_FIXES * total, _MIN_SAMPLES_TO_CORRECT * sample_cost)
        timed = _traces_to_time(region, _MAX_TIMED_STEPS if is_large else _MAX_TIMED_STEPS_OF_SMALL_REGION)
        model = _RegionModel(pipeline, region, list(timed), sample_cost)
        if model.plain.steps < _MIN_STEPS or not model.plain.cycles:
            continue
        walks = Walks(traces, region, core)
        memory = MemoryModel(traces, region, walks, core)
        consumers = find_consumers(traces, region)
        recurrences = find_recurrences(consumers)
        chains = list(arithmetic.chains(pipeline, region, walks, recurrences, model.plain))
        model.add_hazards(
            *(
                arithmetic.with_interchange(pipeline, hazard, chains)
                for hazard in memory.hazards(model.stalls_at)
            ),
            *sharing.hazards(region),
            *control.mispredicts(traces, region, walks, consumers, core),
            *control.fetch_misses(traces, region, core, code_bytes),
            *arithmetic.divisions(pipeline, region, walks, recurrences),
            *chains,
            *vectors.scalar_loop(pipeline, region, walks, recurrences),
            *calls.short_calls(traces, region),
        )
        yield Explanation(region, model.shares_by_place(), list(model.suspects()) if is_large else [])


class _RegionModel:
    def __init__(
        self, pipeline: Pipeline, region: Region, timed: Sequence[Trace], sample_cost: float
    ) -> None:
        self._pipeline, self._region = pipeline, region
        self._timed, self._timings = timed, dict[tuple[Event, ...], Timing]()
        self.plain = self._time([])
        """This is the region's timing without any hazard."""
        traces = pipeline.traces
        seen = {site: region.cost_at.get(traces.places[site], 0) for site in region.sites}
        self._samples, self._seen_part = sum(seen.values()) / sample_cost, sum(seen.values()) / region.cost
        self._measured = _normalized(seen)
        """Each site has this share of the samples at the sites that bursts met."""
        self._executed = _normalized(Counter(s for trace in self._timed for _, s, _ in region.steps(trace)))

    def add_hazards(self, *hazards: Hazard) -> None:
        self._hazards = list(hazards)
        for cause in (Cause.MISPREDICTS, Cause.MEMORY):
            self._correct(cause)
        self._whole = self._time(_events(self._hazards))
        self._shares = self._modelled_shares()
        self._unexplained = self._unexplained_heaps()

    def _time(self, events: Iterable[Event], change: Change = NO_CHANGE) -> Timing:
        """Many of the questions come down to the same events, so their timings are kept."""
        if change is not NO_CHANGE:
            return self._pipeline.time(self._timed, self._region.sites, events, change)
        if (key := tuple(events)) not in self._timings:
            self._timings[key] = self._pipeline.time(self._timed, self._region.sites, key)
        return self._timings[key]

    # ---- Causes

    def _modelled_shares(self) -> dict[Cause, float]:
        """Take the causes away one by one. What hides behind another is left to that one."""
        cycles, left, shares = self._whole.cycles, list(self._hazards), {}
        for cause in (Cause.MEMORY, Cause.MISPREDICTS, Cause.FETCH):
            remaining = [hazard for hazard in left if hazard.cause is not cause]
            after = (
                min(self._time(_events(remaining)).cycles, cycles) if len(remaining) < len(left) else cycles
            )
            shares[cause], cycles, left = cycles - after, after, remaining
        shares[Cause.RETIRING] = min(self.plain.steps / self._pipeline.core.width, cycles)
        shares[Cause.CORE] = cycles - shares[Cause.RETIRING]
        return _normalized(shares)

    def _correct(self, cause: Cause) -> None:
        """Scale a cause's events until its share of the modelled time is what the samples suggest."""
        shadow = self._shadow_of(cause)
        measured = sum(self._measured.get(site, 0) for site in shadow)
        # A shadow has samples even with no event: by its length, or behind a chain of slow operations.
        held_up = _normalized(self.plain.cycles_at)
        fair = max(
            sum(self._executed.get(site, 0) for site in shadow),
            sum(share for site, share in held_up.items() if self._shadow([site], 1) & shadow),
        )
        if not shadow or fair > _MAX_FAIR_SHARE or self._samples < _MIN_SAMPLES_TO_CORRECT:
            return
        others = _events(hazard for hazard in self._hazards if hazard.cause is not cause)
        own = [hazard for hazard in self._hazards if hazard.cause is cause]
        without = self._time(others).cycles

        def share_with(factor: float) -> float:
            return 1 - without / self._time([*others, *_events(_scaled(each, factor) for each in own)]).cycles

        # The less of the loop the shadows cover, the more the samples count against the model.
        heap = max(measured - fair, 0) / (1 - fair)
        wanted = min((1 - fair) * heap + fair * share_with(1), measured)
        factor = _solve(share_with, wanted, *_FACTORS[cause])
        self._hazards = [_scaled(each, factor) if each.cause is cause else each for each in self._hazards]

    def _shadow_of(self, cause: Cause) -> set[int]:
        """Give the shadow of the sites whose events would take a good part of a cycle or more."""
        events = _events(hazard for hazard in self._hazards if hazard.cause is cause)
        return self._shadow(
            {event.site for event in events if event.mean_cycles >= 0.5}, _SHADOW_STEPS[cause]
        )

    def _shadow(self, sites: Collection[int], steps: int = _SHADOW_STEPS[Cause.MEMORY]) -> set[int]:
        successors, shadow, front = self._pipeline.traces.successors, set[int](), set(sites)
        for _ in range(steps):
            front = {after for site in front for after in successors.get(site, ())} & self._region.sites
            shadow |= front
        return shadow

    def stalls_at(self, site: int) -> bool:
        """Tell whether far more samples follow a site than its part of the instructions would bring."""
        shadow = self._shadow([site], 1)
        measured, fair = (
            sum(part.get(each, 0) for each in shadow) for part in (self._measured, self._executed)
        )
        return self._is_heap(measured, fair)

    def _is_heap(self, share: float, expected: float) -> bool:
        is_many = share * self._samples >= _MIN_SAMPLES_OF_HEAP
        return is_many and share > _TOLERATED_FACTOR * expected + _TOLERATED_SHARE

    def _unexplained_heaps(self) -> dict[int, float]:
        """Give the part of each site's time that nothing before it accounts for."""
        expected = defaultdict[int, float](float)
        for site, share in _normalized(self._whole.cycles_at).items():
            if self._pipeline.traces.instructions[site].operation is not Operation.COMPLEX:
                for after in {site, *self._shadow([site])}:
                    expected[after] += max(share, self._executed.get(site, 0))
        # The pipeline does not tell just where in its shadow a stall shows.
        for cause in _SHADOW_STEPS:
            for site in self._shadow_of(cause):
                expected[site] = max(expected[site], self._shares[cause] / 2)
        return {
            site: 1 - expected[site] / share
            for site, share in self._measured.items()
            if self._is_heap(share, expected[site])
        }

    def shares_by_place(self) -> dict[CodePlace, dict[Cause, float]]:
        """Put the stalls of loads and branches into their shadows, as far as those have the time."""
        traces, cost_at = self._pipeline.traces, self._region.cost_at
        room = {place: 1 - self._unexplained.get(traces.site_at.get(place, -1), 0) for place in cost_at}
        total = sum(cost_at[place] * part for place, part in room.items())
        shares_at = {place: dict.fromkeys(Cause, 0.0) for place in cost_at}
        left = {cause: share * total for cause, share in self._shares.items()}
        for cause in (Cause.MEMORY, Cause.MISPREDICTS):
            places = [p for site in self._shadow_of(cause) if (p := traces.places[site]) in room]
            if available := sum(cost_at[place] * room[place] for place in places):
                taken = min(left[cause] / available, 1)
                left[cause] -= taken * available
                for place in places:
                    shares_at[place][cause] = room[place] * taken
                    room[place] *= 1 - taken
        seen = {
            place for place in room if traces.visits[traces.site_at.get(place, -1)] >= _MIN_VISITS_TO_CLEAR
        }
        for cause, share in _normalized(left).items():
            for place in seen if cause in (Cause.RETIRING, Cause.CORE) else room:
                shares_at[place][cause] += room[place] * share
        return shares_at

    # ---- Fixes

    def suspects(self) -> Iterator[Suspect]:
        by_rule = defaultdict[tuple[str, bool], list[Hazard]](list)
        for hazard in self._hazards:
            if hazard.rule:
                by_rule[hazard.rule, hazard.has_fix].append(hazard)
        heaps = sum(self._measured[site] * part for site, part in self._unexplained.items())
        explained = 1 - self._seen_part * heaps
        for (rule, has_fix), hazards in by_rule.items():
            worst = max(hazards, key=self._weight)
            figures = {name: float(value) for name, value in worst.figures.items()}
            saved = self._saved_by_fixing(hazards) * explained if has_fix else 0
            figures |= {"sites": len(hazards), "saved": saved, "has_fix": has_fix}
            figures["lost"] = max(self._shares[worst.cause] * explained, figures["saved"])
            figures["added"] = max(self._added_by(hazards) * explained, figures["saved"])
            yield Suspect(rule, self._pipeline.traces.path_to(worst.sites[0]) if worst.sites else [], figures)

    def _weight(self, hazard: Hazard) -> float:
        """Rank the instructions that suffer from one mechanism, by both the model and the samples."""
        cycles = sum(event.mean_cycles for event in hazard.events) or 1
        executed = sum(self._executed.get(site, 0) for site in hazard.sites)
        return (
            cycles
            * executed
            * (sum(self._measured.get(site, 0) for site in self._shadow(hazard.sites)) + 0.01)
        )

    def _added_by(self, hazards: Sequence[Hazard]) -> float:
        """A load's misses may hide behind its page walks, or those behind its misses, so they go together."""
        if not _events(hazards):
            return 0
        own = [(each.cause, each.sites) for each in hazards]
        others = _events(each for each in self._hazards if (each.cause, each.sites) not in own)
        return 1 - self._time(others).cycles / self._whole.cycles

    def _saved_by_fixing(self, hazards: Sequence[Hazard]) -> float:
        kind = hazards[0].rule, hazards[0].has_fix
        others = _events(each for each in self._hazards if (each.rule, each.has_fix) != kind)
        after_fix = [event for hazard in hazards for event in hazard.events_after_fix]
        changes = [hazard.change for hazard in hazards]
        change = Change(
            {site: speedup for each in changes for site, speedup in each.speedups.items()},
            chains={site: count for each in changes for site, count in each.chains.items()},
            prefetched={site for each in changes for site in each.prefetched},
            lanes=max(each.lanes for each in changes),
        )
        fixed = self._time([*others, *after_fix], change)
        # Instructions that retire in the shadow of a callee seem to take no time, but still need their slots.
        part_left = sum(part / change.speedups.get(site, 1) for site, part in self._executed.items())
        least = part_left * fixed.steps / (self._pipeline.core.width * change.lanes)
        return max(1 - max(fixed.cycles, least) / self._whole.cycles, 0)


def _solve(rising: Callable[[float], float], wanted: float, low: float, high: float) -> float:
    """Find the factor at which a function has a value. Each call is a timing, so the last step is a line."""
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if rising(middle) < wanted else (low, middle)
    below, above = rising(low), rising(high)
    part = (wanted - below) / (above - below) if above > below else float(above < wanted)
    return low + (high - low) * min(max(part, 0), 1)


def _scaled(hazard: Hazard, factor: float) -> Hazard:
    """If the events are cheaper than modelled, so are those that a fix leaves."""
    return replace(
        hazard,
        events=[event.scaled(factor) for event in hazard.events],
        events_after_fix=[event.scaled(min(factor, 1)) for event in hazard.events_after_fix],
    )


def _traces_to_time(region: Region, max_steps: int) -> Iterator[Trace]:
    steps = 0
    for trace in region.traces[:_MAX_TIMED_TRACES]:
        # A short burst is nearly all warm-up, so it serves only where there is no long one.
        if steps >= max_steps or (steps and len(trace) * 4 < len(region.traces[0])):
            break
        steps += len(trace)
        yield trace


def _events(hazards: Iterable[Hazard]) -> list[Event]:
    return [event for hazard in hazards for event in hazard.events]


def _normalized(amounts: Mapping[_Key, float]) -> dict[_Key, float]:
    total = sum(amounts.values())
    return {key: amount / total if total > 0 else 0 for key, amount in amounts.items()}
