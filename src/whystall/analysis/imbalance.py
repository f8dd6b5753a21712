"""Load imbalance: how unevenly work lies on the ranks of a run, and on the threads of its processes.

A rank that waits for others often spins, and so has as much time as they do. Its work is its time
outside the functions that are known to wait.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from whystall.analysis.results import Finding, Gain
from whystall.analysis.scan import Scanner
from whystall.analysis.views.flat import flat
from whystall.analysis.views.layout import Label
from whystall.hardware.rule import rules
from whystall.hardware.waits import is_idle_team_member, is_wait
from whystall.profile import Contexts
from whystall.profile.arrays import Floats, Ints, Mask, sum_by
from whystall.symbols.names import short_name

_RULE = "load-imbalance"
_PROCESS_LABELS = ("node", "file", "rank", "process")
_MOST_NAMED = 3


class _Peers(NamedTuple):
    """Tracks that could share their work evenly, as positions among the scanner's."""

    noun: str
    members: Ints
    gain: float


class _Load(NamedTuple):
    """What each of the scanner's tracks did, and which contexts are work."""

    labels: Sequence[Mapping[str, str]]
    time: Floats
    work: Floats
    is_work: Floats
    length: float
    """Of the run."""


def find_imbalance(
    scanner: Scanner, metric: str, seconds: float | None, elapsed: float | None
) -> list[Finding]:
    """At most one for ranks and one for threads, larger gain first.

    `seconds` is of the longest track. A run that took longer, as `elapsed` may say, gains less.
    """
    contexts, tracks = scanner.profile.contexts, scanner.tracks
    if len(tracks) < 2:
        return []
    labels = [scanner.profile.tracks.labels[track] for track in tracks.tolist()]
    is_work = 1.0 - _under(contexts, [is_wait(name) for name in contexts.strings])
    by_function = sum_by(contexts.function, scanner.costs(metric).exclusive * is_work, len(contexts.strings))
    # A thread that neither runs the main function of the work nor waits for some is a runtime's helper.
    is_teams = np.maximum(
        contexts.function == by_function.argmax(),
        _under(contexts, map(is_idle_team_member, contexts.strings)),
    )
    time, work, team_time = scanner.by_track(metric, [np.ones(len(contexts)), is_work, is_teams])
    if not time.max() > 0:
        return []
    stretch = max(elapsed / seconds, 1) if elapsed and seconds else 1
    load, seconds = _Load(labels, time, work, is_work, time.max() * stretch), seconds and seconds * stretch
    # Processes that are no ranks may have nothing to do with each other.
    are_ranks = "rank" in labels[0] or "process" not in labels[0]
    found = [_ranks(load) if are_ranks else None, _threads(load, team_time > 0)]
    findings = (_finding(scanner, metric, peers, load, seconds) for peers in found if peers)
    return sorted(filter(None, findings), key=lambda finding: -(finding.gain.expected or 0))


def _under(contexts: Contexts, is_named: Iterable[bool]) -> Floats:
    frames = contexts.is_frame & np.fromiter(is_named, dtype=bool)[contexts.function]
    return (contexts.nearest(frames) > 0).astype(np.float64)


def _groups(labels: Sequence[Mapping[str, str]]) -> dict[bool, dict[tuple[str, ...], list[int]]]:
    """By whether they are GPU streams, and then by process."""
    groups = defaultdict[bool, dict[tuple[str, ...], list[int]]](dict)
    for position, label in enumerate(labels):
        process = tuple(label.get(name, "") for name in _PROCESS_LABELS)
        groups[any(name.startswith("gpu") for name in label)].setdefault(process, []).append(position)
    return groups


def _ranks(load: _Load) -> _Peers:
    """A rank takes as long as its busiest track."""
    work, found = load.work, []
    for processes in _groups(load.labels).values():
        busiest = np.array([max(members, key=work.__getitem__) for members in processes.values()])
        found.append(_Peers("ranks", busiest, (work[busiest].max() - work[busiest].mean()) / load.length))
    return max(found, key=lambda peers: peers.gain)


def _threads(load: _Load, in_team: Mask) -> _Peers | None:
    """With every process balanced, the run takes as long as the one with the largest mean."""
    teams = [np.array(members)[in_team[members]] for members in _groups(load.labels)[False].values()]
    work, teams = load.work, [team for team in teams if len(team)]
    if not teams:
        return None
    slowest = max(teams, key=lambda team: work[team].max())
    saved = work[slowest].max() - max(work[team].mean() for team in teams)
    return _Peers("threads", slowest, saved / load.length)


def _finding(
    scanner: Scanner, metric: str, peers: _Peers, load: _Load, seconds: float | None
) -> Finding | None:
    (case,) = rules("program")[_RULE].case
    labels, time, work, is_work, length = load
    mean = work[peers.members].mean()
    figures = {
        "gain": peers.gain,
        "seconds": seconds or np.nan,
        "count": len(peers.members),
        "are_ranks": peers.noun == "ranks",
        "mean": mean,
        "most": work[peers.members].max(),
        "waiting": 1 - work[peers.members].sum() / (time[peers.members].sum() or 1),
    }
    if not case.when.evaluate(figures.__getitem__) > 0:
        return None
    slowest = sorted(peers.members.tolist(), key=lambda position: -work[position])[:_MOST_NAMED]
    names = [f"{_name(labels[n], peers.noun)} ({work[n] / mean:.2f}x)" for n in slowest if work[n] > mean]
    culprit, figures["excess"] = _largest_excess(scanner, metric, slowest[0], peers.members, is_work)
    phrases = {"tracks": peers.noun, "slowest": ", ".join(names), "function": short_name(culprit.name)}
    title, evidence, fix = case.say(figures.__getitem__, phrases)
    # Totals hide imbalance that moves between tracks, so only the removal of all waiting is a bound.
    gain = Gain(round(float(peers.gain), 4), round(float((time.max() - mean) / length), 4))
    return Finding(
        _RULE, title, None, (culprit.line and culprit.file) or None, culprit.line, evidence, fix, gain
    )


def _largest_excess(
    scanner: Scanner, metric: str, slowest: int, peers: Ints, is_work: Floats
) -> tuple[Label, float]:
    """The function in which the slowest track works longest beyond its peers' mean, and by how much."""
    own = Scanner(scanner.profile, scanner.tracks[[slowest]]).costs(metric)
    together = Scanner(scanner.profile, scanner.tracks[np.sort(peers)]).costs(metric)
    layout = flat(scanner.profile.contexts, own, "function")
    excess = layout.exclusive(
        own._replace(exclusive=(own.exclusive - together.exclusive / len(peers)) * is_work)
    )
    return layout.drafts[int(excess.argmax())].label, float(excess.max())


def _name(label: Mapping[str, str], noun: str) -> str:
    shown = (
        ("rank",)
        if noun == "ranks" and "rank" in label
        else [name for name in label if name not in ("node", "core", "command")]
    )
    return " ".join(f"{name} {label[name]}" for name in shown)
