"""Warnings about a run's events, and the tree that they give."""

import math
from collections.abc import Iterable, Iterator

from whystall.analysis.cpu.choice import MOST_UNACCOUNTED
from whystall.analysis.cpu.evidence import CpuEvidence
from whystall.profile import Caveat

_MOST_NAMED = 4
_ALL_THE_TIME = 0.99
# Counts that are scaled up from less of the run than this may miss whole phases of it.
_LITTLE_TIME = 0.05


def cpu_caveats(evidence: CpuEvidence) -> Iterator[Caveat]:
    """Call it last, when all values were read."""
    yield from _impossible(evidence)
    yield from not_counted(evidence)
    yield from _multiplexed(evidence)


def _impossible(evidence: CpuEvidence) -> Iterator[Caveat]:
    doubt = "The CPU's model may be wrong (`--cpu`), or events that took turns saw different work."
    if values := evidence.quantities.impossible:
        listed = _listed(f"{name} {value}" for name, value in values.items())
        yield Caveat("impossible-values", f"Impossible values are left out: {listed}. {doubt}")
    if abs(evidence.unexplained) > MOST_UNACCOUNTED:
        total = 1 - evidence.unexplained
        yield Caveat("impossible-values", f"Level 1 adds up to {total:.0%} of the slots. {doubt}")


def not_counted(evidence: CpuEvidence) -> Iterator[Caveat]:
    subject, cpu = evidence.subject, evidence.binding.cpu
    counted = {event.name for event in evidence.run.counted}
    absent = dict.fromkeys(event.name for event in subject.events if event.name not in counted)
    unknown = [b.node.title for b in evidence.tree if b.node.parent is None and math.isnan(b.share)]
    said = [f"Not counted: {_listed(absent)}."] if absent else []
    # A share that was left out as impossible has its warning, and recording it again would not help.
    if unknown and (absent or not (evidence.is_doubtful or evidence.quantities.impossible)):
        said += [f"Unknown: {_listed(unknown)}.", cpu.note or subject.remedies.get("causes", "")]
    if said:
        yield Caveat("not-counted", " ".join(said).strip())


def _multiplexed(evidence: CpuEvidence) -> Iterator[Caveat]:
    least = min((event.running for event in evidence.run.counted if event.running is not None), default=1)
    if evidence.run.scales:
        said = "Groups of events took turns, so the shares of a function with few samples are rough."
        yield Caveat("multiplexed", said)
    elif least < _ALL_THE_TIME:
        part = f"{least:.{0 if least >= 0.1 else 1}%}"
        said = f"Some events were counted for only {part} of the time, and scaled up."
        yield Caveat("multiplexed", said + " That is too little to trust." * (least < _LITTLE_TIME))


def _listed(names: Iterable[str]) -> str:
    listed = list(names)
    if len(listed) > _MOST_NAMED + 1:
        listed[_MOST_NAMED:] = [f"and {len(listed) - _MOST_NAMED} more"]
    return ", ".join(listed)
