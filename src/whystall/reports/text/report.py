"""The text of `analyze`, which fits on one screen unless the user sets a limit.

`render` tries layouts from the roomiest to the most compact, and takes the first that fits.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace
from rich.text import Text

from whystall.analysis.pruning import Limits, prune, prune_tunings
from whystall.analysis.results import Finding, Report, Subject
from whystall.reports import words
from whystall.reports.text import tables, timeline
from whystall.reports.text.blocks import paragraphs, title, warning_lines, wrapped_lines
from whystall.reports.text.tree import TreeDetail, cause_tree
from whystall.reports.text.tunings import tuning_lines

SCREEN_LINES = 60
# These warnings change how all the rest is to be read.
_WARNINGS_ON_TOP = ("debug-build",)
# A kernel with less of the time than this gets only its row in the ranking.
_MIN_SHARE_DETAILED = 0.05
_INDENT = "   "


class _Layout(NamedTuple):
    limits: Limits
    tree: TreeDetail
    findings_in_full: int | None
    """The findings after these get only their headings. None shows all in full."""
    has_blank_lines: bool = True


def _roomy(*, subjects: int, findings: int) -> _Layout:
    list_limits = Limits(12, subjects, causes=5, lines=5, findings=5, tracks=4, trials=8, min_share=0.001)
    return _Layout(list_limits, TreeDetail(causes_with_indicators=2, shows_lanes=True), findings)


def _compact(*, subjects: int) -> _Layout:
    list_limits = Limits(8, subjects, causes=3, lines=2, findings=2, tracks=2, trials=4, min_share=0.01)
    tree = TreeDetail(causes_with_indicators=1, shows_lanes=False)
    return _Layout(list_limits, tree, findings_in_full=1, has_blank_lines=False)


_UNLIMITED = _Layout(Limits(), TreeDetail(causes_with_indicators=None, shows_lanes=True), None)
_LAYOUTS = (
    _roomy(subjects=3, findings=3),
    _roomy(subjects=3, findings=1),
    _compact(subjects=3),
    _compact(subjects=2),
    _roomy(subjects=1, findings=2),
    _roomy(subjects=1, findings=1),
    _compact(subjects=1),
)


def limits(limit: int | None) -> Limits:
    """Give the limits to analyze with, so that `render` has all that it may show under this `--limit`."""
    return _LAYOUTS[0].limits if limit is None else Limits.uniform(limit)


def render(report: Report, width: int, limit: int | None) -> list[Text]:
    """With a limit, the report is already cut to it and is shown whole."""
    if limit is not None:
        return _lay_out(report, report.subjects, width, _UNLIMITED)
    for layout in _LAYOUTS:
        subjects = prune(report.subjects, layout.limits)
        first, *others = subjects[: layout.limits.detailed]
        if first.kind == "timeline":
            first, others = timeline.with_most_to_gain(subjects), []
        large = [other for other in others if other.share is None or other.share >= _MIN_SHARE_DETAILED]
        if first.kind == "kernel" and not any(each.findings for each in (first, *large)):
            large += [each for each in subjects if each.findings and not each.folded][:1]
        shown = prune_tunings(
            replace(report, subjects=subjects), layout.limits.detailed, layout.limits.trials
        )
        lines = _lay_out(shown, [first, *large], width, layout)
        if len(lines) <= SCREEN_LINES:
            break
    return lines


def render_demo(report: Report, width: int, limit: int | None) -> list[Text]:
    """Show the example's slow kernel with its first finding, and then what that fix really gains."""
    if limit is not None:
        return render(report, width, limit)
    slow, fixed = report.subjects
    assert slow.seconds
    assert fixed.seconds
    outcome = (
        f"{fixed.short_name} is the same kernel with the first fix. It takes "
        f"{words.duration(fixed.seconds)}, which saves {1 - fixed.seconds / slow.seconds:.0%}. "
        "For your own code: `whystall sim app.cu`"
    )
    shown = replace(report, subjects=[replace(slow, findings=slow.findings[:1], together=None)])
    return paragraphs([render(shown, width, None), wrapped_lines(outcome, width, "bold")])


def _lay_out(report: Report, detailed: Sequence[Subject], width: int, layout: _Layout) -> list[Text]:
    subjects, warnings = report.subjects, report.warnings
    detailed = [subject for subject in detailed if not subject.folded]
    on_top = [warning for warning in warnings if warning.code in _WARNINGS_ON_TOP]
    blocks: list[Iterable[Text]] = [warning_lines(on_top, width)]
    if subjects[0].kind == "timeline":
        gpus = [subject for subject in subjects if subject.kind == "timeline"]
        blocks.append(timeline.gpu_table(gpus, width) if len(gpus) > 1 and gpus[0].causes else [])
    elif len(subjects) > 1:
        blocks.append(tables.ranking(subjects, width))
        totals = words.notable_totals(report.rule_totals[: layout.limits.findings])
        blocks.append(tables.rule_totals(totals, width))
    for subject in detailed:
        sections = _sections(subject, width, layout)
        blocks += sections if layout.has_blank_lines else [chain(*sections)]
    for gpu in (gpu for gpu in report.gpus if not gpu.folded):
        blocks += _sections(gpu, width, layout) if layout is _UNLIMITED else [timeline.in_short(gpu, width)]
    blocks += (tuning_lines(tuning, width) for tuning in report.tunings)
    if report.more_tunings:
        blocks.append(
            [Text(f"For {words.plural(report.more_tunings, 'more tuning')}, add --limit 0.", "dim")]
        )
    blocks.append(warning_lines((warning for warning in warnings if warning not in on_top), width))
    steps = _next_steps(detailed, has_more=len(detailed) < len(subjects))
    blocks.append([line for step in steps for line in wrapped_lines(step, width, "dim")])
    return paragraphs(blocks)


def _sections(subject: Subject, width: int, layout: _Layout) -> list[Iterable[Text]]:
    show_all = layout is _UNLIMITED
    if subject.kind == "timeline":
        return [
            [title(subject, width), *wrapped_lines(subject.summary, width)],
            cause_tree(subject, width, layout.tree) if subject.causes else [],
            timeline.step_table(subject, show_all=show_all),
            timeline.kernel_table(subject, width),
            tables.hot_lines(subject, width) if show_all else [],
            _findings(subject, width, layout.findings_in_full),
        ]
    return [
        [
            title(subject, width),
            *wrapped_lines(subject.summary, width),
            *wrapped_lines(words.launch_sites(subject), width),
        ],
        # A tree has the occupancy among its indicators.
        cause_tree(subject, width, layout.tree) if subject.causes else _occupancy(subject),
        _duty_cycle_and_power(subject, width),
        *tables.breakdowns(subject, width, show_all=show_all),
        tables.events(subject, show_all=show_all),
        [] if subject.functions else tables.hot_functions(subject, width),
        tables.hot_lines(subject, width),
        tables.hot_path(subject, width, show_all=show_all),
        _findings(subject, width, layout.findings_in_full),
    ]


def _occupancy(subject: Subject) -> Iterator[Text]:
    if occupancy := subject.occupancy:
        parts = [
            None if occupancy.achieved is None else f"{occupancy.achieved:.0%} achieved",
            None if occupancy.possible is None else f"{occupancy.possible:.0%} possible",
            occupancy.limited_by and f"limited by {occupancy.limited_by}",
        ]
        yield Text(f"Occupancy: {', '.join(filter(None, parts))}.")


def _duty_cycle_and_power(subject: Subject, width: int) -> list[Text]:
    """Users of simulators look for the duty cycle by name. Other users find its shares in the tree."""
    sentences = [words.likely_range(subject)] if subject.seconds_range else []
    if subject.basis == "simulated" and (duty := subject.duty_cycle):
        shares = {
            "gated": duty.gated,
            "ungated": duty.ungated,
            "of the write-back width (PIPE_A)": duty.pipe_a,
        }
        known = (f"{words.percent(share)} {kind}" for kind, share in shares.items() if share is not None)
        sentences.append(f"Duty cycle: {', '.join(known)}.")
    if subject.watts is not None:
        sentences.append(f"Mean power: {subject.watts:.1f} W.")
    return wrapped_lines(" ".join(sentences), width)


def _findings(subject: Subject, width: int, in_full: int | None) -> Iterator[Text]:
    for number, finding in enumerate(subject.findings, 1):
        yield from _finding_heading(number, finding, width)
        if in_full is None or number <= in_full:
            if finding.text:
                yield Text(words.clipped(f"{_INDENT}{finding.line} │ {finding.text}", width), "cyan")
            yield from wrapped_lines(finding.evidence, width, indent=_INDENT)
            yield from wrapped_lines(finding.fix, width, "green", _INDENT)
    if subject.more_findings:
        yield Text(f"{_INDENT}and {words.plural(subject.more_findings, 'more finding')}", "dim")
    yield from wrapped_lines(words.together(subject), width)


def _finding_heading(number: int, finding: Finding, width: int) -> Iterator[Text]:
    """The gain stands at the right edge. What does not fit in the first line goes to the next."""
    heading = Text(f"{number}. {finding.title}", "bold")
    parts = [Text(f"[{finding.rule}]", "not bold dim")]
    if finding.line or finding.function:
        place = words.place(finding.file, finding.line, finding.function)
        heading.append(",", "cyan")
        parts.insert(0, Text(words.clipped(place, width - len(_INDENT)), "cyan"))
    for part in parts:
        if len(heading) + 1 + len(part) > width:
            yield heading
            heading = Text(_INDENT, "bold") + part
        else:
            heading += Text(" ") + part
    gain = words.gain(finding.gain)
    if len(heading) + len(gain) + 2 > width:
        yield heading
        heading = Text(style="bold")
    yield heading.append(gain.rjust(width - len(heading)))


def _next_steps(detailed: Sequence[Subject], *, has_more: bool) -> Iterator[str]:
    if findings := [finding for subject in detailed for finding in subject.findings]:
        has_several = any(len(subject.findings) > 1 for subject in detailed)
        reminder = "Each gain is for that fix alone. " if has_several else ""
        if (has_more or len(detailed) > 1) and detailed[0].kind == "kernel":
            reminder = "Each gain is for one fix, in its own kernel. "
        yield f"{reminder}Next: whystall explain {findings[0].rule}"
    elif any(subject.causes and subject.lines and subject.kind != "timeline" for subject in detailed):
        yield "No rule has advice for this. `whystall source` shows the hot lines in their files."
    if has_more and detailed[0].kind == "timeline":
        yield "For another GPU or a kernel's report, add --kernel NAME; for all, --limit 0."
    elif has_more and detailed[0].kind == "program":
        yield "For all the runs, add --limit 0."
    elif has_more:
        yield "For another kernel, add --kernel REGEX or --launch N; for all, --limit 0."
