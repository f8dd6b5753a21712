"""Works out which caches and TLBs each of a region's loads and stores misses.

An access is one of four kinds, by its addresses in the bursts:

    it stays on lines that were just used   nothing to model
    it advances by less than two lines      a stream: prefetched, and bound only by bandwidth
    it advances by a larger fixed stride    each line is fetched for a few of its bytes
    it is irregular                         scattered, or chasing pointers if it feeds its own address
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from statistics import median

from whystall.analysis.bursts.footprint import Footprint, estimate_footprint, level_holding, served_by
from whystall.analysis.bursts.pipeline import Cause, Change, Event, Hazard
from whystall.analysis.bursts.regions import Region
from whystall.analysis.bursts.traces import Trace, Traces
from whystall.analysis.bursts.walks import MAX_GAP_IN_AN_ARRAY, MIN_SHARE_OF_PATTERN, Walk, Walks, span_of
from whystall.hardware.core import Core, Level
from whystall.symbols.instructions import Operation

_MIN_STEPS_OF_PATTERN = 3
# An access that reaches a new line less often stays where it is.
_MIN_NEW_LINE_RATE = 0.01
_MIN_LINES_TO_SHOW_A_RANGE, _MIN_SAMPLES_OF_FOOTPRINT = 8, 100
# The loop's other arrays, and lines that are prefetched in vain, take the rest of a cache.
_PART_OF_CACHE_FOR_A_PASS = 0.7
_MAX_NEW_LINE_RATE_OF_SKEW, _MIN_SHARED_PAGES = 0.95, 5
_MIN_WINDOWS_IN_SPAN = 8
_POINTER_BYTES, _MIN_BACKWARD_SHARE_OF_HISTORY = 8, 0.7
_MIN_CONFLICT_RATE, _MIN_STRIDE_OF_CONFLICTS = 0.1, 256
_MAX_USED_PART_OF_WASTED_LINE = 0.55
_PAGE_TABLE_ENTRY_BYTES = 8
# Data that uses less of its pages is mended by packing it, and not by huge pages.
_MAX_USED_PART_OF_SPARSE_PAGE = 0.25
# The stores of so many steps are still in the store buffer.
_STORE_BUFFER_STEPS = 24


class MemoryModel:
    def __init__(self, traces: Traces, region: Region, walks: Walks, core: Core) -> None:
        self._traces, self._region, self._walks, self._core = traces, region, walks, core
        known = traces.observation.processes.get(walks.process)
        self._small_page_share = 1 - known.huge_page_share if known else 1

    def hazards(self, stalls: Callable[[int], bool]) -> Iterator[Hazard]:
        """`stalls` tells whether the samples heap up behind a site."""
        for walk in self._walks.values():
            if walk.later_visits >= _MIN_STEPS_OF_PATTERN and walk.new_lines + walk.conflicts:
                yield from self._hazards_of(walk)
            elif walk.later_visits < _MIN_STEPS_OF_PATTERN and stalls(walk.site):
                # In a long loop no burst sees a pattern. But had there been one, prefetching would hide it.
                yield from self._irregular(replace(walk, later_visits=1, new_lines=1, new_pages=1, chained=0))
        yield from self._blocked_loads()

    def _hazards_of(self, walk: Walk) -> Iterator[Hazard]:
        steps, line_bytes, stride = walk.steps, self._core.line_bytes, abs(walk.stride or 0)
        if walk.rate(walk.conflicts) >= _MIN_CONFLICT_RATE:
            yield self._conflicts(walk, stride)
        if walk.rate(walk.new_lines) < _MIN_NEW_LINE_RATE:
            return
        short = sum(count for step, count in steps.items() if abs(step) <= 2 * line_bytes)
        if stride >= line_bytes and self._walks.used_part(walk) <= _MAX_USED_PART_OF_WASTED_LINE:
            yield self._strided(walk, stride, breaks=steps.total() - max(steps.values()))
        elif stride or short >= MIN_SHARE_OF_PATTERN * steps.total():
            yield Hazard(
                "", Cause.MEMORY, [walk.site], events=[self._stream(walk, walk.rate(walk.new_lines))]
            )
        else:
            yield from self._irregular(walk)

    def _stream(self, walk: Walk, rate: float) -> Event:
        return Event(walk.site, rate, occupancy=level_holding(walk.span, self._core).stream_cycles)

    def _conflicts(self, walk: Walk, stride: int) -> Hazard:
        """The lines would fit the first level, but more of them fall into one set than it has ways."""
        first, second = [*self._core.caches, self._core.memory][:2]
        figures = {"stride": stride or math.nan, "ways": first.ways, "set_bytes": first.size / first.ways}
        # Each such miss also evicts a line that is about to be used, so they hardly overlap.
        event = Event(walk.site, walk.rate(walk.conflicts), second.cycles, second.cycles / 2)
        return Hazard("cache-set-conflicts", Cause.MEMORY, [walk.site], figures, [event])

    def _strided(self, walk: Walk, stride: int, breaks: int) -> Hazard:
        """A line can be used again only after one pass along the stride, so that pass must fit a cache."""
        core, rate, used = self._core, walk.rate(walk.new_lines), self._walks.used_part(walk)
        pass_length = max(walk.span / stride, 1)
        if breaks > 1:
            pass_length = min(pass_length, walk.later_visits / breaks)
        pages = Footprint(pass_length * min(stride / core.page_bytes, 1))
        level = level_holding(pass_length * core.line_bytes / _PART_OF_CACHE_FOR_A_PASS, core)
        is_aligned = stride % _MIN_STRIDE_OF_CONFLICTS == 0
        with_conflicts = self._level_with_conflicts(pass_length, stride) if is_aligned else level
        walks = self._page_walks(walk, pages)
        figures = {
            "stride": stride,
            "span": walk.span,
            "used": used,
            "pages": pages.size,
            "entries": core.tlb_entries,
        }
        has_conflicts = with_conflicts is not level
        if has_conflicts:
            first = core.caches[0]
            figures |= {"ways": first.ways, "set_bytes": first.size / first.ways, "lines": pass_length}
        fetches = [self._fetch(walk.site, rate, stride, with_conflicts)]
        home = level_holding(walk.span, core)
        if stride >= core.page_bytes / 2 and home.cycles > with_conflicts.cycles > 0:
            # Each line must come once from where the array lies, and no prefetcher sees that coming.
            walks = [*walks, self._miss(walk.site, rate * used, home)]
        padded = [self._fetch(walk.site, rate, stride, level), *walks]
        # Where a padded pass still misses, an interchange saves more. That needs passes over other columns.
        has_columns = len({burst[0] % stride for burst in walk.by_burst}) > 1
        if has_columns or len(walk.by_burst) >= _MIN_STEPS_OF_PATTERN:
            figures["has_columns"] = has_columns
        if (
            has_conflicts
            and (pass_length * core.line_bytes <= core.caches[0].size or not has_columns)
            and level is not core.memory
        ):
            return Hazard(
                "cache-set-conflicts", Cause.MEMORY, [walk.site], figures, [*fetches, *walks], padded
            )
        # A list that lies in order is already what a fix of pointer chasing makes it.
        rule = "" if walk.rate(walk.chained) > 0.5 else "strided-access"
        fixed = [self._stream(walk, rate * used)]
        return Hazard(rule, Cause.MEMORY, [walk.site], figures, [*fetches, *walks], fixed)

    def _fetch(self, site: int, rate: float, stride: int, level: Level) -> Event:
        if stride < self._core.page_bytes / 2:
            # The prefetchers follow such a stride.
            return Event(site, rate, occupancy=2 * level.stream_cycles)
        return self._miss(site, rate, level)

    def _level_with_conflicts(self, lines: float, stride: int) -> Level:
        """A stride with a large power of two in it reaches only some of a cache's sets."""
        core = self._core
        for cache in core.caches:
            # Small pages lie anywhere in physical memory, which scatters them over a larger cache's sets.
            period = cache.size // cache.ways
            period = min(period, core.page_bytes) if self._small_page_share > 0.5 else period
            lost = max(math.gcd(stride, period) // core.line_bytes, 1)
            if (
                level_holding(lines * core.line_bytes * lost / _PART_OF_CACHE_FOR_A_PASS, core).cycles
                <= cache.cycles
            ):
                return cache
        return core.memory

    def _irregular(self, walk: Walk) -> Iterator[Hazard]:
        core, rate, site = self._core, walk.rate(walk.new_lines), walk.site
        lines, pages = self._lines_and_pages(walk)
        misses = [
            self._miss(site, rate * share, level) for level, share in served_by(lines, core) if share > 0
        ]
        walks = self._page_walks(walk, pages)
        figures = {
            "footprint": lines.size * core.line_bytes,
            "pages": pages.size,
            "entries": core.tlb_entries,
        }
        # A prefetch runs further ahead than a burst is long, so its load seems to miss.
        is_prefetched = any(
            self._traces.instructions[each].operation is Operation.PREFETCH for each in self._walks
        )
        is_chasing = walk.rate(walk.chained) > 0.5
        figures["latency"] = _mean_latency([*misses, *walks]) / rate
        is_sparse = figures["footprint"] < _MAX_USED_PART_OF_SPARSE_PAGE * pages.size * core.page_bytes
        left = [] if is_sparse else [event.scaled(core.walk_left_by_huge_pages) for event in walks]
        # Nodes in order need no walks either, so huge pages come first only if they save more than the rest.
        if is_chasing and _mean_latency([*misses, *left]) >= _mean_latency(walks) - _mean_latency(left):
            in_order = Event(site, rate, occupancy=level_holding(figures["footprint"], core).stream_cycles)
            yield Hazard(
                "pointer-chasing",
                Cause.MEMORY,
                [site],
                figures,
                [*misses, *walks],
                [in_order],
                has_fix=self._can_be_reordered(walk),
            )
            return
        rule = "" if is_chasing or is_prefetched else "memory-stalls"
        yield Hazard(rule, Cause.MEMORY, [site], figures, misses, misses, Change(prefetched={site}))
        yield Hazard("tlb-misses", Cause.MEMORY, [site], figures, walks, left)

    def _can_be_reordered(self, walk: Walk) -> bool:
        """Nodes can be moved if links say where they lie, but not if a hash or their place in a text does.

        Each link of a compressor's chain of matches is such a place, and so leads to an earlier one.
        """
        if not self._walks.follows_links(walk):
            return False
        is_index = self._traces.instructions[walk.site].accesses[0].size < _POINTER_BYTES
        backward = sum(count for step, count in walk.steps.items() if step < 0)
        return not is_index or backward < _MIN_BACKWARD_SHARE_OF_HISTORY * walk.steps.total()

    def _lines_and_pages(self, walk: Walk) -> tuple[Footprint, Footprint]:
        core = self._core
        if window := _moving_window(walk):
            return Footprint(window / core.line_bytes + 1), Footprint(window / core.page_bytes + 1)
        sampled = self._sampled_addresses(walk)
        lines, pages = (self._footprint(walk, sampled, size) for size in (core.line_bytes, core.page_bytes))
        lines_per_page = core.page_bytes // core.line_bytes
        seen = {address // core.line_bytes for address in chain(*walk.by_burst, sampled)}
        shared_pages = sum(count > 1 for count in Counter(line // lines_per_page for line in seen).values())
        # Among hot and cold lines the estimate is far too low. Pages that show several lines are likely full.
        is_full = walk.rate(walk.new_lines) < _MAX_NEW_LINE_RATE_OF_SKEW and shared_pages >= _MIN_SHARED_PAGES
        room = pages.size * lines_per_page
        return lines._replace(size=room if is_full else min(lines.size, room)), pages

    def _sampled_addresses(self, walk: Walk) -> list[int]:
        """Each sample is one more look. They are not read for a walk that stays in the first cache."""
        if walk.span <= self._core.caches[0].size and len(walk.by_burst) >= _MIN_STEPS_OF_PATTERN:
            return []
        trace = max(self._walks.traces, key=lambda each: each.sites.count(walk.site))
        seen = [address for burst in walk.by_burst for address in burst]
        # After another path through the loop, the registers may hold anything.
        reach = walk.span if len(seen) >= _MIN_LINES_TO_SHOW_A_RANGE else MAX_GAP_IN_AN_ARRAY
        low, high = min(seen) - reach, max(seen) + reach
        return [each for each in self._traces.sampled_addresses(walk.site, trace) if low <= each <= high]

    def _footprint(self, walk: Walk, sampled: Sequence[int], size: int) -> Footprint:
        bursts = [{address // size for address in burst} for burst in walk.by_burst]
        samples = [{address // size} for address in sampled]
        # One burst shows the range that is in use at one time, and by one thread.
        ranges = _ranges(walk, _MIN_LINES_TO_SHOW_A_RANGE)
        at_most = (median(ranges) if ranges else span_of([*chain(*walk.by_burst), *sampled])) / size
        footprint = estimate_footprint([*bursts, *samples], at_most)
        if len(samples) < _MIN_SAMPLES_OF_FOOTPRINT:
            return footprint
        # Bursts mostly meet the hot part, such as a tree's top. Samples fall where the misses are.
        return footprint._replace(size=max(footprint.size, estimate_footprint(samples, at_most).size))

    def _miss(self, site: int, rate: float, level: Level) -> Event:
        return Event(
            site, rate, level.cycles, max(level.cycles / self._core.misses_in_flight, level.stream_cycles)
        )

    def _page_walks(self, walk: Walk, pages: Footprint) -> list[Event]:
        core, rate = self._core, walk.rate(walk.new_pages) * self._small_page_share
        first, second = pages.miss_rate(core.first_tlb_entries), pages.miss_rate(core.tlb_entries)
        cycles = core.page_walk_cycles + level_holding(4 * pages.size * _PAGE_TABLE_ENTRY_BYTES, core).cycles
        return [
            Event(walk.site, rate * (first - second), core.second_tlb_cycles),
            Event(walk.site, rate * second, cycles, cycles / core.page_walkers, "page walks"),
        ]

    # ---- Loads that a store cannot be forwarded to

    def _blocked_loads(self) -> Iterator[Hazard]:
        blocked, visits = defaultdict[int, list[tuple[int, int]]](list), Counter[int]()
        for trace in self._walks.traces:
            visits.update(trace.sites)
            for site, load_bytes, store_bytes in _loads_wider_than_stores(self._traces, trace):
                blocked[site].append((load_bytes, store_bytes))
        cycles = self._core.blocked_load_cycles
        for site in blocked.keys() & self._region.sites:
            load_bytes, store_bytes = Counter(blocked[site]).most_common(1)[0][0]
            # Such loads wait for the store buffer to drain, one after another.
            event = Event(site, len(blocked[site]) / visits[site], cycles, cycles, "store buffer")
            figures = {"load_bytes": float(load_bytes), "store_bytes": store_bytes}
            yield Hazard("store-forwarding", Cause.MEMORY, [site], figures, [event])


def _ranges(walk: Walk, min_addresses: int) -> list[float]:
    """Estimate from each burst that has so many addresses the length of the range that they come from."""
    counts = ((burst, len(set(burst))) for burst in walk.by_burst)
    return [span_of(burst) * (n + 1) / (n - 1) for burst, n in counts if n >= min_addresses]


def _moving_window(walk: Walk) -> float | None:
    """If the accesses go back and forth in a small range that moves on, give its length.

    A decompressor copies from the last 64 KB of its output. The caches need hold only those.
    """
    ranges = _ranges(walk, _MIN_STEPS_OF_PATTERN)
    is_moving = len(ranges) > 1 and max(ranges) * _MIN_WINDOWS_IN_SPAN <= walk.span
    # A walk in one direction, as through sorted indices, meets each line for the first time.
    return max(ranges) if is_moving and min(walk.steps) < 0 < max(walk.steps) else None


def _loads_wider_than_stores(traces: Traces, trace: Trace) -> Iterator[tuple[int, int, int]]:
    """Yield the site and size of each load that a recent store covers only in part, and that store's size."""
    stores: list[tuple[int, int, int]] = []
    for position, (site, addresses) in enumerate(zip(trace.sites, trace.addresses, strict=True)):
        for access, start in zip(traces.instructions[site].accesses, addresses, strict=True):
            end = start + access.size
            stores = [store for store in stores if position - store[0] <= _STORE_BUFFER_STEPS]
            if access.reads and traces.instructions[site].operation is not Operation.PREFETCH:
                overlapping = [(low, high) for _, low, high in stores if low < end and start < high]
                if overlapping and not (overlapping[-1][0] <= start and end <= overlapping[-1][1]):
                    yield site, access.size, overlapping[-1][1] - overlapping[-1][0]
            if access.writes:
                stores.append((position, start, end))


def _mean_latency(events: Sequence[Event]) -> float:
    return sum(event.rate * event.latency for event in events)
