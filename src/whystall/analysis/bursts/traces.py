"""Decodes the bursts of one machine, and works out which calls each step lies in."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple, TypeAlias

from whystall.analysis.bursts.observation import Burst, Observation, Trigger
from whystall.symbols.instructions import Instruction, InstructionSet, Operation

_STEPS_OF_A_SHADOW = 4

SampledRegisters: TypeAlias = Mapping[tuple[int, int], Sequence[Sequence[int]]]
"""For a process and a site, these are the registers of clock samples that fell there."""


class CodePlace(NamedTuple):
    """A byte of the program's code, in the same terms as a `Site`."""

    module: str
    offset: int


class Sources(NamedTuple):
    """These are the positions of the earlier steps whose results one step of a burst takes."""

    operands: tuple[int, ...]
    bases: tuple[int, ...]
    """These form its addresses."""
    stores: tuple[int, ...]
    """These stored what it loads."""


@dataclass(frozen=True, eq=False)
class Trace:
    """One burst. Each list has an item for each step."""

    burst: Burst
    sites: list[int]
    addresses: list[tuple[int, ...]]
    callers: list[tuple[CodePlace, ...]]
    """The step lies in these calls, innermost first, as far as the burst entered or left them."""

    def __len__(self) -> int:
        return len(self.sites)


class Traces:
    """All bursts of an observation. A site is a position in `places` and in `instructions`."""

    def __init__(
        self,
        observation: Observation,
        instruction_set: InstructionSet,
        registers: Callable[[], SampledRegisters] = dict,
    ) -> None:
        """`registers` is called only if a model needs more addresses than the bursts have."""
        self.observation, self._registers = observation, cache(registers)
        self.places = [CodePlace(site.module, site.offset) for site in observation.sites]
        self.instructions: list[Instruction] = [
            instruction_set.decode(site.code, site.offset) for site in observation.sites
        ]
        self.all = [self._trace(burst) for burst in observation.bursts]
        self.timed = [trace for trace in self.all if trace.burst.trigger is Trigger.CLOCK]
        """These start where the program spends its time."""
        self._sources: dict[Trace, list[Sources]] = {}

    @cached_property
    def site_at(self) -> dict[CodePlace, int]:
        return {place: site for site, place in enumerate(self.places)}

    @cached_property
    def visits(self) -> Counter[int]:
        return Counter(site for trace in self.timed for site in trace.sites)

    @cached_property
    def successors(self) -> dict[int, Counter[int]]:
        following = defaultdict[int, Counter[int]](Counter)
        for trace in self.timed:
            for site, next_site in zip(trace.sites, trace.sites[1:], strict=False):
                following[site][next_site] += 1
        return following

    def sources(self, trace: Trace) -> list[Sources]:
        """Give an item for each step. They are kept, since a trace is timed many times."""
        if trace not in self._sources:
            self._sources[trace] = list(self._find_sources(trace))
        return self._sources[trace]

    def _find_sources(self, trace: Trace) -> Iterator[Sources]:
        writers: dict[int, int] = {}
        storers: dict[int, int] = {}
        for position, (site, addresses) in enumerate(zip(trace.sites, trace.addresses, strict=True)):
            instruction = self.instructions[site]
            accesses = list(zip(instruction.accesses, addresses, strict=True))
            yield Sources(
                tuple(writers[each] for each in instruction.reads if each in writers),
                tuple(writers[each] for each in instruction.address_registers if each in writers),
                tuple(storers[at] for access, at in accesses if access.reads and at in storers),
            )
            writers |= dict.fromkeys(instruction.writes, position)
            storers |= {at: position for access, at in accesses if access.writes}

    def path_to(self, site: int) -> list[CodePlace]:
        """List a site's place, and then those of its longest known chain of callers."""
        chains = (trace.callers[trace.sites.index(site)] for trace in self.all if site in trace.sites)
        return [self.places[site], *max(chains, key=len, default=())]

    def sampled_addresses(self, site: int, trace: Trace) -> list[int]:
        """Give more addresses of a site's access, from samples at which the registers held one of them.

        They do from the access until one is overwritten, and from the last such write until the next access.
        """
        instruction = self.instructions[site]
        visits = [position for position, each in enumerate(trace.sites) if each == site]
        if instruction.accesses[0].segment is not None:
            return []
        turn = trace.sites[visits[0] : visits[1] if len(visits) > 1 else visits[0] + _STEPS_OF_A_SHADOW]
        writes = [
            n for n, each in enumerate(turn) if self.instructions[each].writes & instruction.address_registers
        ]
        last = writes[-1] if writes and len(visits) > 1 else len(turn)
        between = set(turn[writes[0] + 1 : last + 1] if writes else ())
        return [
            instruction.accesses[0].address(registers)
            for each in sorted(set(turn) - between)
            for registers in self._registers().get((trace.burst.process, each), ())
        ]

    def _trace(self, burst: Burst) -> Trace:
        rest = iter(burst.addresses)
        addresses = [tuple(islice(rest, len(self.instructions[site].accesses))) for site in burst.sites]
        return Trace(burst, burst.sites, addresses, self._callers(burst.sites))

    def _callers(self, sites: Sequence[int]) -> list[tuple[CodePlace, ...]]:
        """A return with no call before it shows a caller of all the steps so far."""
        entered: tuple[CodePlace, ...] = ()
        left: list[CodePlace] = []
        states = []
        for position, site in enumerate(sites):
            states.append((entered, len(left)))
            operation = self.instructions[site].operation
            if operation is Operation.CALL:
                entered = (self.places[site], *entered)
            elif operation is Operation.RETURN and entered:
                entered = entered[1:]
            elif operation is Operation.RETURN and position + 1 < len(sites):
                module, offset = self.places[sites[position + 1]]
                left.append(CodePlace(module, offset - 1))
        chains = {(inner, count): (*inner, *left[count:]) for inner, count in set(states)}
        return [chains[state] for state in states]
