"""The sentences that open a program's report."""

from collections.abc import Iterator

import numpy as np

from whystall.analysis.libraries import library_calls
from whystall.analysis.peers import work_contexts
from whystall.analysis.results import Subject
from whystall.analysis.scan import Scanner
from whystall.analysis.time_units import seconds_in
from whystall.analysis.views.flat import NO_CONTEXT
from whystall.profile import Contexts
from whystall.profile.arrays import Floats, sum_by
from whystall.symbols.names import file_name, short_name

# Linux runs this thread on a CPU that has nothing to do.
_IDLE_COMMAND = "swapper"
_LEAST_IDLE = 0.01
_LEAST_SHARE = 0.1
_MOST_LIBRARY_CALLS = 2
_LEAST_UNSAMPLED = 0.25


def verdict(result: Subject, scanner: Scanner, metric: str, *, is_sampled: bool) -> str:
    """`result` has its seconds, hot functions and findings of imbalance."""
    sentences = [f"{f.title}: balance would save about {f.gain.expected:.0%}." for f in result.findings[:1]]
    profile, costs = scanner.profile, scanner.costs(metric).exclusive
    if result.hot_functions and (total := costs.sum()) > 0:
        busy, is_work = _off_idle_cpus(scanner, metric), work_contexts(profile.contexts)
        if _LEAST_IDLE <= (idle := 1 - busy.sum() / total) < 1:
            sentences.append(f"{idle:.0%} of {metric} is on idle CPUs.")
            sentences.append(_hottest(profile.contexts, busy, "the rest"))
        else:
            sentences.append(_hottest(profile.contexts, costs, metric))
        # A finding says this itself.
        if not result.findings and (waiting := costs[~is_work].sum() / total) >= _LEAST_SHARE:
            sentences.append(f"Waits and communication take {waiting:.0%}.")
        sentences += _in_libraries(profile.contexts, costs * is_work / total)
        scale = seconds_in(profile.metrics[metric].unit)
        if is_sampled and scale and result.seconds and not idle:
            sentences += _unsampled(total * scale / result.seconds)
    return " ".join(sentences)


def _off_idle_cpus(scanner: Scanner, metric: str) -> Floats:
    labels = scanner.profile.tracks.labels
    is_busy = np.array([labels[track].get("command") != _IDLE_COMMAND for track in scanner.tracks.tolist()])
    busy = scanner if is_busy.all() else Scanner(scanner.profile, scanner.tracks[is_busy])
    return busy.costs(metric).exclusive


def _hottest(contexts: Contexts, costs: Floats, whole: str) -> str:
    shares = sum_by(contexts.function, costs, len(contexts.strings)) / costs.sum()
    function = contexts.strings[shares.argmax()] or NO_CONTEXT
    return f"{shares.max():.0%} of {whole} is in {short_name(function)} itself."


def _in_libraries(contexts: Contexts, shares: Floats) -> Iterator[str]:
    """Their hot lines are not the user's to mend. "Under", since a stack may lack a caller in between."""
    named = [
        f"{call.cost:.0%} in {short_name(call.function)} under {file_name(call.file)}:{call.line}"
        for call in library_calls(contexts, shares)[:_MOST_LIBRARY_CALLS]
        if call.cost >= _LEAST_SHARE
    ]
    if named:
        yield f"The system's code takes {', and '.join(named)}."


def _unsampled(covered: float) -> Iterator[str]:
    if 1 - covered >= _LEAST_UNSAMPLED:
        yield f"Samples cover only {covered:.0%} of the elapsed time."
        yield "The rest is sleep, a busy machine, or kernel code that was not sampled."
