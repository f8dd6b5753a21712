"""The findings of uneven work among the ranks of a run, and among the threads of its processes."""

from collections.abc import Mapping

import numpy as np

from whystall.analysis.libraries import library_calls
from whystall.analysis.peers import Load, Peers, work_contexts
from whystall.analysis.results import Finding, Gain
from whystall.analysis.scan import Scanner
from whystall.analysis.time_units import seconds_in
from whystall.analysis.views.flat import flat
from whystall.analysis.views.layout import Label, label_of
from whystall.hardware.rule import rules
from whystall.profile import ROOT, Contexts, Summary
from whystall.profile.arrays import Floats
from whystall.symbols.names import short_name

_RULE = "load-imbalance"
_MOST_NAMED = 3
_LEAST_MEAN_OF_PEERS = 0.9
"""Of the longest source's time. With less, a summary's means are diluted by helper threads."""


def find_imbalance(
    scanner: Scanner, metric: str, longest: float | None, elapsed: float | None
) -> list[Finding]:
    """At most one for ranks and one for threads, larger gain first.

    `longest` is the seconds of the longest track. A run that took longer, as `elapsed` may say, gains less.
    """
    stretch = max(elapsed / longest, 1) if elapsed and longest else 1
    found = list[Finding | None]()
    if summary := scanner.profile.summary:
        found.append(_of_summary(scanner, metric, summary, elapsed))
    elif len(scanner.tracks) > 1 and (load := Load(scanner, metric, stretch)).length > 0:
        for candidates in (load.ranks(), load.threads()):
            if peers := max(candidates, key=lambda each: each.saved, default=None):
                found.append(_of_peers(load, peers, (longest or np.nan) * stretch))
    return sorted(filter(None, found), key=lambda finding: -(finding.gain.expected or 0))


def _of_peers(load: Load, peers: Peers, seconds: float) -> Finding | None:
    work, time = load.work[peers.members], load.time[peers.members]
    figures = {"gain": peers.saved / load.length, "count": len(work), "seconds": seconds}
    if not _is_worth_saying(figures):
        return None
    mean = work.mean()
    slowest = [n for n in np.argsort(-work, kind="stable")[:_MOST_NAMED].tolist() if work[n] > mean]
    names = [f"{_name(load.labels[peers.members[n]], peers.noun)} ({work[n] / mean:.2f}x)" for n in slowest]
    culprit, excess = _largest_excess(load, peers, peers.members[slowest[0]])
    figures |= {
        "are_ranks": peers.noun == "ranks",
        "waiting": 1 - work.sum() / time.sum(),
        "excess": excess / load.length,
        "whole_excess": (work.max() - mean) / load.length,
        # Totals hide imbalance that moves between tracks, and a loop that polls hides it as work.
        "at_most": max(peers.span - mean, excess) / load.length,
    }
    return _finding(figures, {"tracks": peers.noun, "slowest": ", ".join(names)}, culprit)


def _of_summary(scanner: Scanner, metric: str, summary: Summary, elapsed: float | None) -> Finding | None:
    """Maxima do not add up, so the evidence is the one call without waits that is most uneven."""
    contexts, costs, count = scanner.profile.contexts, scanner.costs(metric), summary.sources
    if not count or metric not in summary.spreads:
        return None
    most, mean = np.nan_to_num(summary.spreads[metric].max), costs.inclusive / count
    if not mean[ROOT] > _LEAST_MEAN_OF_PEERS * most.max():
        return None
    waits_before = np.append(0, np.cumsum(costs.exclusive * ~work_contexts(contexts)))
    waits = (waits_before[contexts.end] - waits_before[:-1]) / count
    excess = np.where(contexts.is_frame & (waits == 0) & (mean > 0), most - mean, 0)
    call, longest = int(excess.argmax()), max(most.max(), mean[ROOT])
    scale = seconds_in(scanner.profile.metrics[metric].unit) or np.nan
    length = np.fmax(longest, (elapsed or 0) / scale)
    figures = {"gain": min(excess[call], waits[ROOT]) / length, "count": count, "seconds": length * scale}
    if not _is_worth_saying(figures):
        return None
    figures |= {
        "are_ranks": True,
        "waiting": waits[ROOT] / mean[ROOT],
        "unevenness": most[call] / mean[call],
        "at_most": (longest - mean[ROOT] + waits[ROOT]) / length,
    }
    culprit = label_of(contexts, contexts.strings[contexts.function[call]], np.array([call]))
    return _finding(figures, {"tracks": "ranks"}, culprit)


def _is_worth_saying(figures: Mapping[str, float]) -> bool:
    (case,) = rules("program")[_RULE].case
    return bool(case.when.evaluate(figures.__getitem__) > 0)


def _finding(figures: Mapping[str, float], phrases: Mapping[str, str], culprit: Label) -> Finding:
    (case,) = rules("program")[_RULE].case
    title, evidence, fix = case.say(
        lambda name: figures.get(name, np.nan), {**phrases, "function": short_name(culprit.name)}
    )
    gain = Gain(round(float(figures["gain"]), 4), round(float(figures["at_most"]), 4))
    return Finding(
        _RULE, title, None, culprit.file if culprit.line else None, culprit.line, evidence, fix, gain
    )


def _largest_excess(load: Load, peers: Peers, slowest: int) -> tuple[Label, float]:
    """The function in which the slowest track works longest beyond its peers' mean, and by how much."""
    profile, tracks = load.scanner.profile, load.scanner.tracks
    own = Scanner(profile, tracks[[slowest]]).costs(load.metric)
    together = Scanner(profile, tracks[np.sort(peers.members)]).costs(load.metric)
    excess = (own.exclusive - together.exclusive / len(peers.members)) * load.is_work
    layout = flat(profile.contexts, own, "function")
    by_function = layout.exclusive(own._replace(exclusive=excess))
    culprit = layout.drafts[int(by_function.argmax())]
    in_culprit = excess * np.isin(np.arange(len(excess)), culprit.buckets)
    return _placed(culprit.label, profile.contexts, in_culprit), float(by_function.max())


def _placed(function: Label, contexts: Contexts, excess: Floats) -> Label:
    """A library's function on the program's line that leads to it, and any other at its definition.

    Samples give no definitions, so there it is the line with the most excess.
    """
    if calls := library_calls(contexts, excess):
        return Label(function.name, calls[0].file, calls[0].line)
    return function if function.line else Label(function.name, *contexts.call_site(int(excess.argmax())))


def _name(label: Mapping[str, str], noun: str) -> str:
    if noun == "ranks" and "rank" in label:
        return f"rank {label['rank']}"
    return " ".join(
        f"{name} {value}" for name, value in label.items() if name not in ("node", "core", "command")
    )
