"""Puts the page of a profile together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from whystall import profile as model
from whystall.analysis.cpu.choice import CpuChoice
from whystall.analysis.page.calls import list_calls
from whystall.analysis.page.results import Calls, Page
from whystall.analysis.page.sources import SharedText, list_files, withheld_caveat
from whystall.analysis.pruning import Limits, prune
from whystall.analysis.report import examine
from whystall.analysis.results import Breakdown, Cause, Line, Place, Report, Subject
from whystall.analysis.scan import Scanner, Workers
from whystall.hardware.explanation import all_topics
from whystall.hardware.rule import Explanation
from whystall.profile import Caveat
from whystall.profile.launch_sums import sums_of

LIMITS = Limits(subjects=100, detailed=100, lines=2000, tracks=256, intervals=2000)


def build_page(
    profile: model.Profile,
    chosen: Sequence[model.Subject],
    source: SharedText,
    limit: int | None,
    cpu: CpuChoice,
    workers: Workers | None,
    *,
    examines_all: bool = False,
) -> tuple[Page, Report]:
    """Also the report before it is pruned, which with `examines_all` has every kernel's findings."""
    limits = LIMITS if limit is None else Limits.uniform(limit)
    whole, warnings, kernels = examine(
        profile, chosen, source, Limits() if examines_all else limits, cpu, workers
    )
    origins = [evidence.subject for evidence in kernels] + [each for each in chosen if each.kind == "program"]
    subjects = prune([replace(s, causes=list(map(_with_functions, s.causes))) for s in whole], limits)
    calls = [_calls(profile, *pair, workers) for pair in zip(origins, subjects, strict=False)]
    files = list_files(subjects, calls, source)
    withheld = [path for path, file in files.items() if file.state == "withheld"]
    page = Page(
        [*warnings, *_pruned(subjects), *withheld_caveat(withheld)],
        subjects,
        calls,
        files,
        explanations(
            (name for s in subjects for name in (*(c.id for c in s.causes), *(f.rule for f in s.findings))),
            origins[0].model,
        ),
    )
    return page, Report(warnings=warnings, subjects=whole)


def explanations(names: Iterable[str], model: str) -> dict[str, Explanation]:
    """In that cause model's terms, where it has its own."""
    wanted = set(names)
    return {t.name: t.elsewhere.get(model, t.explanation) for t in all_topics() if t.name in wanted}


def _with_functions(cause: Cause) -> Cause:
    """A kernel's causes list only their lines."""
    shares = defaultdict[str | None, float](float)
    for place in () if cause.functions else cause.lines:
        shares[place.function] += place.share
    functions = [Place(None, None, name, shares[name]) for name in sorted(shares, key=lambda n: -shares[n])]
    return replace(cause, functions=functions) if len(functions) > 1 else cause


def _calls(
    profile: model.Profile, origin: model.Subject, subject: Subject, workers: Workers | None
) -> Calls | None:
    # A kernel inside a call tree is among the calls of its program.
    if subject.folded or subject.line_metric is None or origin.roots is not None:
        return None
    tracks = origin.tracks
    if origin.kind == "kernel":
        tracks = np.union1d(tracks, sums_of(profile.tracks, tracks))
    return list_calls(Scanner(profile, tracks, workers), subject.line_metric)


def _pruned(subjects: Sequence[Subject]) -> Iterator[Caveat]:
    lists: dict[str, list[Sequence[Subject | Line | Place | Breakdown]]] = {
        "kernels or runs": [subjects],
        "lines": [each.lines for each in subjects],
        "functions": [each.hot_functions for each in subjects],
        "tracks": [each.tracks for each in subjects],
        "intervals": [each.timeline for each in subjects],
    }
    cut = [name for name, every in lists.items() if any(rows and rows[-1].folded for rows in every)]
    if cut:
        yield Caveat(
            "pruned",
            f"Not all {' and '.join(cut)} are listed. One row sums the rest, so totals are whole. "
            "`--limit 0` lists them all.",
        )
