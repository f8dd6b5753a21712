"""Lists a GPU's longest kernels, each with its own report if there is one, or says how to record those."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from whystall.analysis.results import Gain, KernelTime, Subject
from whystall.analysis.scan import Scanner
from whystall.analysis.timeline.call_tree import ELAPSED, GPU_TIME, KERNEL_LAUNCHES
from whystall.analysis.timeline.evidence import GpuEvidence
from whystall.analysis.timeline.findings import replayed_gain
from whystall.analysis.timeline.replay import Change
from whystall.hardware.span_names import has_trait
from whystall.profile.arrays import Floats, Ints, sum_by
from whystall.profile.spans import Label, SpanKind
from whystall.symbols.names import distinct_short_names, short_name

# At most so many kernels dominate if they have this share of the time.
_MAX_DOMINANT, _MIN_DOMINANT_SHARE = 3, 0.3
_MIN_SHARE_WORTH_A_REPORT = 0.05
_MIN_SHARE_WORTH_A_REPLAY = 0.01
# Tools print the same template differently: with casts, blanks, or a type in place of its alias.
_SPELLING = re.compile(r"^void |\((unsigned )?(int|bool|long)\)|\s|(?<=\d)[uU]?[lL]*\b")


def list_kernels(scanner: Scanner) -> list[KernelTime]:
    """Shares are of the elapsed time, or of all GPU time where the input has no starts."""
    contexts = scanner.profile.contexts

    def by_name(metric: str) -> Floats:
        return sum_by(contexts.function, scanner.costs(metric).exclusive, len(contexts.strings))

    launches, times = by_name(KERNEL_LAUNCHES), by_name(GPU_TIME)
    own = by_name(ELAPSED) if ELAPSED in scanner.profile.metrics else times
    names = sorted(np.flatnonzero(launches).tolist(), key=lambda name: (-own[name], -times[name]))
    whole = own.sum() or 1
    return [
        KernelTime(
            name=contexts.strings[name],
            short_name=short,
            launches=round(launches[name]),
            seconds=float(times[name] / 1e9),
            share=float(own[name] / whole),
        )
        for name, short in zip(names, distinct_short_names([contexts.strings[n] for n in names]), strict=True)
    ]


def record_command(kernels: Sequence[KernelTime], template: str | None) -> str | None:
    """Fill in the reader's command, if a few kernels without a report dominate.

    A collective is left out: a profiler replays it on one rank alone, which hangs.
    """
    computing = [each for each in kernels if not has_trait("communicates", Label(SpanKind.KERNEL, each.name))]
    largest = [each for each in computing[:_MAX_DOMINANT] if each.share >= _MIN_SHARE_WORTH_A_REPORT]
    # The profiler spells namespaces in its own way, so only the name itself is matched.
    names = dict.fromkeys(
        short_name(each.name).rpartition("::")[2] for each in largest if each.summary is None
    )
    if not template or not names or sum(each.share for each in largest) < _MIN_DOMINANT_SHARE:
        return None
    return template.replace("PATTERN", shlex.quote("|".join(map(re.escape, names))))


def with_reports(
    kernels: Sequence[KernelTime], reports: Sequence[Subject], gpu: GpuEvidence | None
) -> list[KernelTime]:
    """Give each kernel the summary and the first finding of its report."""
    exact = {_plain(report.name): report for report in reversed(reports)}
    short = {short_name(report.name): report for report in reports}
    # The instances of a template share their short name, and one's report says little of another.
    uses = Counter(map(short_name, [*(each.name for each in kernels), *(each.name for each in reports)]))
    joined = []
    for kernel in kernels:
        name = short_name(kernel.name)
        report = exact.get(_plain(kernel.name)) or (short.get(name) if uses[name] == 2 else None)
        joined.append(_with_report(kernel, report, gpu) if report else kernel)
    return joined


def _plain(name: str) -> str:
    """Drop the parameters too, which Nsight Systems writes as T1, T2."""
    return _SPELLING.sub("", re.sub(r"(?<=>)\([^()]*\)$", "", name))


def _with_report(kernel: KernelTime, report: Subject, gpu: GpuEvidence | None) -> KernelTime:
    kernel = replace(kernel, summary=report.summary)
    if not report.findings or gpu is None or kernel.share < _MIN_SHARE_WORTH_A_REPLAY:
        return kernel
    work, finding = gpu.work, report.findings[0]
    is_kernel = work.spans.by_label(lambda label: label.name == kernel.name, work.rows)

    def gain_in(launches: Ints) -> Gain:
        change = Change(work=(work.end - work.start) * launches)
        return replayed_gain(gpu, change, finding.gain.expected, finding.gain.at_most)

    gain = gain_in(is_kernel)
    if gain.steady:
        gain = replace(gain, steady=gain_in(is_kernel * (work.start >= gpu.steady_from)).steady)
    return replace(kernel, finding=replace(finding, gain=gain))
