"""The text of `diff`: the verdicts, and then each changed pair's causes, places and findings."""

from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from whystall.analysis.diff.results import Comparison, Diff, RowChange
from whystall.analysis.results import Finding
from whystall.reports import changes, words
from whystall.reports.text.blocks import paragraphs, warning_lines, wrapped_lines

ROWS_BY_DEFAULT, PAIRS_BY_DEFAULT = 5, 20
_DETAILED_BY_DEFAULT = 3
_VERDICT_STYLES = {"faster": "green", "slower": "red"}
_FINDING_STYLES = {"gone": "green", "new": "red", "worse": "red", "uncovered": "dim"}
_CELL_WIDTH, _MIN_LABEL_WIDTH = 11, 4


def render(diff: Diff, width: int, *, show_all: bool = False) -> list[Text]:
    """With `show_all`, every pair and row is shown, and not only those that changed."""
    detailed = diff.subjects if show_all else changes.changed_pairs(diff)[:_DETAILED_BY_DEFAULT]
    added = diff.only_after if show_all else diff.only_after[:_DETAILED_BY_DEFAULT]
    blocks = [
        _total(diff, width),
        _pair_table(diff, width),
        _notes(changes.describe_unpaired(diff), width),
        _notes(changes.other_differences(diff, detailed), width, "yellow"),
    ]
    for pair in detailed:
        blocks += [
            _header(pair, width),
            _change_table("causes", changes.changed_causes(pair, show_all=show_all), width),
            _change_table("places", pair.rows if show_all else changes.changed_rows(pair), width),
            _change_table("calls", pair.calls if show_all else changes.changed_path(pair), width),
            _findings(pair, width),
        ]
    blocks += [
        (
            _finding("new", finding, width, kernel=kernel.short_name)
            for kernel in added
            for finding in kernel.findings
        ),
        warning_lines(diff.warnings, width),
    ]
    return paragraphs(blocks)


def _total(diff: Diff, width: int) -> Iterator[Text]:
    if diff.kernel_total and (description := changes.describe_total(diff)):
        yield from wrapped_lines(description, width, _VERDICT_STYLES.get(diff.kernel_total.verdict, ""))


def _notes(notes: Iterable[str], width: int, style: str = "") -> Iterator[Text]:
    for note in notes:
        yield from (Text(line, style) for line in words.wrapped(note, width, "  ", first=""))


def _pair_table(diff: Diff, width: int) -> Iterator[Text]:
    if len(diff.subjects) < 2:
        return
    longest_name = max(len(pair.short_name) for pair in diff.subjects)
    name_width = min(longest_name, max(width - 2 * _CELL_WIDTH - 34, 16))
    yield Text(" " * name_width + _aligned(("before", "after")), "bold")
    for pair in diff.subjects:
        times = _aligned(map(words.duration, (pair.seconds_before, pair.seconds_after)))
        line = Text(f"{words.padded(pair.short_name, name_width)}{times}  ")
        yield line.append(changes.short_verdict(pair), _VERDICT_STYLES.get(pair.verdict, "dim"))


def _header(pair: Comparison, width: int) -> Iterator[Text]:
    yield Text(words.clipped(pair.short_name, width), "bold")
    yield from wrapped_lines(changes.describe_pair(pair), width, _VERDICT_STYLES.get(pair.verdict, ""))
    for difference in pair.differences:
        yield from wrapped_lines(difference, width, "yellow")


def _change_table(title: str, rows: Sequence[changes.Change], width: int) -> Iterator[Text]:
    if not rows:
        return
    names = [
        "  " * (1 + depth) + changes.row_name(row)
        for row, depth in zip(rows, changes.depths(rows), strict=True)
    ]
    name_width = min(max(map(len, names)), max(width - 3 * _CELL_WIDTH - 24, 24))
    yield Text.assemble((title.ljust(name_width), "bold"), (_aligned(changes.HEADINGS), "dim"))
    for row, name in zip(rows, names, strict=True):
        before, after, change = changes.cells(row)
        line = Text(words.padded(name, name_width) + _aligned((before, after)))
        line.append(_aligned([change]), "red" if change.startswith("+") else "green")
        if isinstance(row, RowChange) and row.text and width - len(line) > 15:
            line.append(f" │ {words.clipped(row.text, width - len(line) - 3)}")
        yield line


def _aligned(cells: Iterable[str]) -> str:
    return "".join(cell.rjust(_CELL_WIDTH) for cell in cells)


def _findings(pair: Comparison, width: int) -> Iterator[Text]:
    findings = list(changes.labelled_findings(pair))
    label_width = max([_MIN_LABEL_WIDTH, *(len(label) for label, _ in findings)])
    for label, finding in findings:
        yield _finding(label, finding, width, label_width=label_width)


def _finding(
    label: changes.FindingLabel,
    finding: Finding,
    width: int,
    *,
    kernel: str = "",
    label_width: int = _MIN_LABEL_WIDTH,
) -> Text:
    in_kernel = f" in {kernel}" if kernel else ""
    place = f", {words.place(finding.file, finding.line)}" if finding.line else ""
    description = f"  {finding.title}{in_kernel}{place} [{finding.rule}]"
    if label == "uncovered":
        description += ": costs no more than before"
    elif label != "gone":
        description += f": {words.gain_of_a_fix(finding.gain)}"
    return Text.assemble(
        (label.ljust(label_width), _FINDING_STYLES[label]), words.clipped(description, width - label_width)
    )
