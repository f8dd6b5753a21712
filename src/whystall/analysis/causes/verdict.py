"""The busiest resource, and the sentences that open a subject's report."""

from whystall.analysis.causes.evidence import Evidence
from whystall.analysis.causes.tree import largest_losses
from whystall.analysis.results import Limit
from whystall.profile.arrays import optional


def utilization(evidence: Evidence) -> dict[str, float | None]:
    ceilings = evidence.model.ceilings
    return {
        resource: optional(ceiling.utilization.evaluate(evidence.combined))
        for resource, ceiling in ceilings.items()
    }


def busiest_first(evidence: Evidence) -> list[Limit]:
    known = [Limit(resource, value) for resource, value in utilization(evidence).items() if value is not None]
    return sorted(known, key=lambda limit: -limit.utilization)


def summarize(evidence: Evidence) -> str:
    return " ".join(f"{sentence}." for sentence in (headline(evidence), _ceilings(evidence)) if sentence)


def headline(evidence: Evidence) -> str:
    losses = largest_losses(evidence.tree)
    if not losses:
        return ""
    work = [branch for branch in evidence.tree if branch.node.is_work and branch.share > losses[0].share]
    if work:
        return f"{work[0].node.headline} in {work[0].share:.0%} of {evidence.model.shares_of_in_short}"
    return losses[-1].node.headline


def _ceilings(evidence: Evidence) -> str:
    if not (limits := busiest_first(evidence)):
        return ""
    first, *others = limits
    name, note = evidence.name_of(first.resource), evidence.model.ceilings[first.resource].note
    said = f"{name[0].upper()}{name[1:]} runs at {first.utilization:.0%} of its peak"
    said += (note and note.fill(evidence.combined, {})) or ""
    rest = ", ".join(f"{evidence.name_of(other.resource)} {other.utilization:.0%}" for other in others)
    return f"{said}; {rest}" if rest else said
