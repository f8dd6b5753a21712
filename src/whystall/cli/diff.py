"""The command `whystall diff`. It compares two inputs, writes the result, and then applies the gates."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from whystall.cli import options
from whystall.cli.output import Output
from whystall.errors import GateError
from whystall.escaping import printable_lines

if TYPE_CHECKING:
    from whystall.analysis.diff.results import Diff
    from whystall.profile import Profile

_FORMATS = ("text", "json", "html", "md", "sarif")


def _percentage(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is not None and not re.fullmatch(r"[0-9]+([.,][0-9]+)? *%?", text.strip()):
        raise click.BadParameter("write it as 5 or 2.5")
    return None if text is None else float(text.strip(" %").replace(",", "."))


@click.command(short_help="What changed, in time, by cause and by place?")
@click.argument("before", type=click.Path(allow_dash=True, readable=False))
@click.argument("after", type=click.Path(allow_dash=True, readable=False), required=False)
@click.option("--pair", "pairs", metavar="OLD NEW", nargs=2, multiple=True, help="Pair two kernels by hand.")
@click.option(
    "--by",
    type=click.Choice(["function", "line"]),
    help="By default a kernel's lines, a program's functions.",
)
@click.option(
    "--fail-over", metavar="PERCENT", callback=_percentage, help="Exit with 3 at a larger slow-down."
)
@options.fail_on
@options.kernel
@options.cpu
@options.listing(_FORMATS)
def diff(
    before: str,
    after: str | None,
    pairs: tuple[tuple[str, str], ...],
    by: str | None,
    fail_over: float | None,
    fail_on: tuple[str, ...],
    kernel: str | None,
    cpu: str | None,
    source_dirs: tuple[Path, ...],
    limit: int | None,
    output_format: str | None,
    output: Path | None,
    no_source: bool,
) -> None:
    """Compare two runs of a kind, measured or simulated. With --pair, one input is enough.

    \b
    Examples:
      whystall diff before.ncu-rep after.ncu-rep
      whystall diff report.ncu-rep --pair gemm_naive gemm_tiled
      whystall diff main.whystall change.whystall --fail-over 5 --fail-on uncoalesced-global -f md
    """
    from whystall import readers
    from whystall.analysis import gates
    from whystall.analysis.cpu.choice import CpuChoice
    from whystall.analysis.diff.comparison import compare
    from whystall.analysis.report import ReportRequest
    from whystall.hardware.rule import rule_names

    if after is None and not pairs:
        raise click.UsageError("Give BEFORE and AFTER, or one input and --pair.")
    destination = Output(output, output_format, [before, after], _FORMATS)
    rules = rule_names(fail_on)
    first = readers.read([before])
    second = first if after is None or after == before else readers.read([after])
    for profile in (first, second):
        destination.protect_inputs(profile, source_dirs)
    request, quoting = ReportRequest(kernel, cpu=CpuChoice(cpu)), destination.quoting(no_source=no_source)
    compared = compare(first, second, request, pairs=pairs, by=by, source_dirs=source_dirs, quoting=quoting)
    if destination.format == "html":
        _write_page(compared, destination, limit, [before, after or before], [first, second])
    else:
        _write(compared, destination, limit)
    for note in gates.diff_notes(compared, rules, fail_over):
        click.echo(printable_lines(note), err=True)
    # The gates judge the whole comparison, whatever a limit cut from the output.
    if reasons := gates.diff_failures(compared, rules, fail_over):
        raise GateError(reasons)


def _write(compared: "Diff", destination: Output, limit: int | None) -> None:
    from whystall.analysis.diff.results import prune
    from whystall.reports.text import diff as text

    is_cut_by_default = limit is None and destination.format in ("text", "md")
    rows, pairs = (text.ROWS_BY_DEFAULT, text.PAIRS_BY_DEFAULT) if is_cut_by_default else (limit, limit)
    shown = prune(compared, rows, pairs)
    if destination.format == "text":
        destination.write_lines(text.render(shown, destination.width, show_all=limit is not None))
    else:
        from whystall.reports import json, markdown, sarif

        renderers = {"json": json.render, "md": markdown.render_diff, "sarif": sarif.render_diff}
        destination.write(renderers[destination.format](shown))


def _write_page(
    compared: "Diff", destination: Output, limit: int | None, names: list[str], profiles: list["Profile"]
) -> None:
    from whystall.analysis.diff.results import prune
    from whystall.analysis.page import page
    from whystall.reports.html import page as html

    rows, pairs = (page.DIFF_ROWS_BY_DEFAULT, page.DIFF_PAIRS_BY_DEFAULT) if limit is None else (limit, limit)
    destination.write(html.render_diff(page.build_diff_page(prune(compared, rows, pairs), names, profiles)))
