"""Follows the addresses of each of a region's loads and stores through the bursts."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise
from statistics import median

from whystall.analysis.bursts.regions import Region
from whystall.analysis.bursts.traces import Trace, Traces
from whystall.hardware.core import Core
from whystall.symbols.instructions import Operation

MIN_SHARE_OF_PATTERN = 0.65
"""A walk has a pattern if this part of its steps follow it."""
MAX_GAP_IN_AN_ARRAY = 1 << 32
"""Addresses that are further apart lie in different mappings."""
_MIN_LINKS_OF_A_CHAIN = 3
# An index becomes an address by so many operations at most, as in masking, scaling and adding a base.
_MAX_OPERATIONS_ON_A_LINK = 3


@dataclass
class Walk:
    """The addresses of one instruction's access, in the process where it was seen most."""

    site: int
    by_burst: list[list[int]] = field(default_factory=list)
    later_visits: int = 0
    """These leave out each burst's first, whose line is new only because the burst has just begun."""
    new_lines: int = 0
    new_pages: int = 0
    conflicts: int = 0
    """So often it missed a line that the same burst had used, and that others of its set had evicted."""
    chained: int = 0
    """So often its address came from a chain of loads that feeds itself."""
    lines: set[int] = field(default_factory=set)

    def rate(self, count: int) -> float:
        return count / self.later_visits if self.later_visits else 0

    @cached_property
    def steps(self) -> Counter[int]:
        return Counter(after - before for burst in self.by_burst for before, after in pairwise(burst))

    @property
    def stride(self) -> int | None:
        """Give the step that it nearly always takes, if there is one."""
        stride, count = self.steps.most_common(1)[0] if self.steps else (0, 0)
        return stride if count >= MIN_SHARE_OF_PATTERN * self.steps.total() else None

    @property
    def length_in_order(self) -> float | None:
        """If it goes through an array at a fixed stride, give the number of elements."""
        return self.span / abs(self.stride) if self.stride else None

    @cached_property
    def span(self) -> int:
        return span_of([address for burst in self.by_burst for address in burst])


def span_of(addresses: Iterable[int]) -> int:
    """Give the length of the stretches of memory that the addresses lie in."""
    gaps = (high - low for low, high in pairwise(sorted(addresses)))
    return sum(gap for gap in gaps if gap < MAX_GAP_IN_AN_ARRAY) + 1


def _links_followed(traces: Traces, trace: Trace) -> Iterator[int]:
    """Count for each step the loads in a row, each of which gave the next its address, that lead to it."""
    # Each result is a link of a chain of some length, with some operations done to it since it was loaded.
    results: list[tuple[int, int]] = []
    for site, sources in zip(trace.sites, traces.sources(trace), strict=True):
        instruction = traces.instructions[site]
        followed = max((results[each][0] for each in sources.bases), default=0)
        yield followed
        values = [results[each] for each in (*sources.operands, *sources.stores)]
        if any(access.reads for access in instruction.accesses):
            values.append((followed + 1, 0))
        length, operations = max(values, default=(0, 0))
        operations += instruction.operation is not Operation.MOVE
        is_link = instruction.operation in (Operation.MOVE, Operation.INTEGER)
        results.append(
            (length, operations) if is_link and operations <= _MAX_OPERATIONS_ON_A_LINK else (0, 0)
        )


class Walks(dict[int, Walk]):
    """The walks of a region, by site. Addresses compare only within a process, so they are of the busiest."""

    def __init__(self, traces: Traces, region: Region, core: Core) -> None:
        self._traces, self._region, self._core = traces, region, core
        self.process = Counter(trace.burst.process for trace in region.traces).most_common(1)[0][0]
        self.traces = [trace for trace in region.traces if trace.burst.process == self.process]
        self._used_bytes = defaultdict[int, int](int)
        """For each line, this has a bit for each byte that was used."""
        self._links = cache(lambda trace: list(_links_followed(traces, trace)))
        for trace in self.traces:
            self._follow(trace)

    def used_part(self, walk: Walk) -> float:
        """Give the part of each of a walk's lines that the region uses, by any of its accesses."""
        return median(
            min(self._used_bytes[line].bit_count() / self._core.line_bytes, 1) for line in walk.lines
        )

    def follows_links(self, walk: Walk) -> bool:
        """Tell whether its addresses are mostly links fetched through links, and not made from data."""
        linked = sum(
            site == walk.site and count >= _MIN_LINKS_OF_A_CHAIN
            for trace in self.traces
            for site, count in zip(trace.sites, self._links(trace), strict=True)
        )
        return walk.rate(linked) > 0.5

    def _follow(self, trace: Trace) -> None:
        core, first_level = self._core, self._core.caches[0]
        set_count = max(first_level.size // (first_level.ways * core.line_bytes), 1)
        sets = defaultdict[int, OrderedDict[int, None]](OrderedDict)
        fetched_by: dict[int, int] = {}
        pages, addresses_at = set[int](), defaultdict[int, list[int]](list)
        # For each register, these are the sites that fetched the lines from which its value derives.
        origins = defaultdict[int, frozenset[int]](frozenset)
        for site, addresses in zip(trace.sites, trace.addresses, strict=True):
            instruction = self._traces.instructions[site]
            origin = frozenset[int]().union(*(origins[register] for register in instruction.reads))
            if addresses:
                access, address = instruction.accesses[0], addresses[0]
                line, page = address // core.line_bytes, address // core.page_bytes
                ways = sets[line % set_count]
                of_address = frozenset[int]().union(
                    *(origins[each] for each in instruction.address_registers)
                )
                if site in self._region.sites:
                    walk = self.setdefault(site, Walk(site))
                    if addresses_at[site]:
                        walk.later_visits += 1
                        walk.new_lines += line not in fetched_by
                        walk.new_pages += page not in pages
                        walk.conflicts += line in fetched_by and line not in ways
                        walk.chained += any(
                            each == site or self[each].chained for each in of_address & self.keys()
                        )
                    addresses_at[site].append(address)
                    walk.lines.add(line)
                    self._used_bytes[line] |= (1 << access.size) - 1 << address % core.line_bytes
                fetched_by.setdefault(line, site)
                pages.add(page)
                ways[line] = ways.pop(line, None)
                if len(ways) > first_level.ways:
                    ways.popitem(last=False)
                if access.reads:
                    origin |= of_address | {site, fetched_by[line]}
            for register in instruction.writes:
                origins[register] = origin
        for site, own in addresses_at.items():
            self[site].by_burst.append(own)
