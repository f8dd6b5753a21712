"""The commands `whystall top` and `whystall tree`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from whystall.cli import options
from whystall.cli.output import Output, scan_progress
from whystall.errors import MissingPackageError, WhystallError
from whystall.escaping import printable_lines

if TYPE_CHECKING:
    from whystall.analysis.scan import Team

_FORMATS = ("text", "json", "md", "csv")


def _parse_definitions(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    parts = [text.partition("=") for text in texts]
    if not all(name.strip() and formula for name, _, formula in parts):
        raise click.BadParameter("write it as NAME=FORMULA")
    return {name.strip(): formula for name, _, formula in parts}


def _view_options(command: Callable[..., None]) -> Callable[..., None]:
    shared = [
        options.paths,
        click.option("--metric", metavar="NAME", help="The metric to show, by its name or a part of it."),
        click.option("--stats", is_flag=True, help="Add statistics across all tracks; see also --per."),
        click.option(
            "--derive",
            metavar="NAME=FORMULA",
            multiple=True,
            callback=_parse_definitions,
            help="Add a column, computed from each row's inclusive values. May be repeated.",
        ),
        click.option(
            "--focus", metavar="REGEX", help="Only functions whose names match, and what they call."
        ),
        click.option(
            "--tracks",
            metavar="LABEL=VALUES",
            multiple=True,
            help="Only these, as in rank=0-3,8. May be repeated.",
        ),
        options.per,
        options.kernel,
        options.launch,
        options.limit,
        options.output_format(_FORMATS),
        options.output,
        click.option(
            "--no-source", is_flag=True, expose_value=False, help="A view has no source text anyway."
        ),
        click.option("--mpi", is_flag=True, help="Share the tracks among the ranks that mpiexec started."),
    ]
    for option in reversed(shared):
        command = option(command)
    return command


@click.command(short_help="Where is the cost? By function, line, loop, file or module.")
@_view_options
@click.option("--by", type=click.Choice(["function", "line", "loop", "file", "module"]), default="function")
def top(**arguments: Any) -> None:
    """List where the cost is, largest exclusive cost first.

    \b
    Examples:
      whystall top hpctoolkit-database --stats --per rank
      whystall top hpctoolkit-database --by line --derive ipc=instructions/cycles
      mpiexec -n 8 whystall top hpctoolkit-database --stats --mpi
    """
    _show(view="flat", **arguments)


@click.command(short_help="Through which calls? Top-down or bottom-up.")
@_view_options
@click.option("--callers", is_flag=True, help="Bottom-up: each function, and under it its callers.")
@click.option("--hot", is_flag=True, help="Only the path through the largest children.")
@click.option("--depth", metavar="N", type=click.IntRange(min=1), help="Show at most this many levels.")
@click.option("--lines", "with_lines", is_flag=True, help="Top-down, show loops and lines too.")
def tree(callers: bool, **arguments: Any) -> None:
    """Show the calls that lead to the cost.

    \b
    Examples:
      whystall tree hpctoolkit-database --hot
      whystall tree hpctoolkit-database --callers --focus MPI_Wait --tracks rank=0
    """
    _show(view="callers" if callers else "top-down", **arguments)


def _show(
    paths: tuple[str, ...],
    tracks: tuple[str, ...],
    per: str | None,
    kernel: str | None,
    launch: int | None,
    output_format: str | None,
    output: Path | None,
    mpi: bool,
    **settings: Any,
) -> None:
    from whystall import readers
    from whystall.analysis.views.view import Request, view_profile
    from whystall.reports.text import view as text

    destination = Output(output, output_format, paths, _FORMATS)
    if destination.format in ("text", "md") and settings["limit"] is None:
        settings |= {"limit": text.ROWS_BY_DEFAULT, "min_share": text.MIN_SHARE_BY_DEFAULT}
    with _mpi_team() if mpi else nullcontext() as team, scan_progress(team) as workers:
        profile, request = readers.read(paths), Request(**settings)
        view = view_profile(
            profile, request, tracks=tracks, per=per, kernel=kernel, launch=launch, workers=workers
        )
    if workers.team.rank:
        return
    destination.protect_inputs(profile)
    if destination.format == "text":
        destination.write_lines(text.render(view, destination.width))
    else:
        from whystall.reports import csv, json, markdown

        destination.write(
            {"json": json.render, "md": markdown.render_view, "csv": csv.render}[destination.format](view)
        )


@contextmanager
def _mpi_team() -> Iterator["Team"]:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise MissingPackageError("--mpi needs mpi4py, beside an MPI library", "whystall[mpi]") from None
    try:
        yield MPI.COMM_WORLD
    except BaseException as error:
        # The other ranks would wait for this one for ever.
        import traceback

        is_known = isinstance(error, WhystallError)
        message = printable_lines(str(error)) if is_known else traceback.format_exc()
        click.echo(f"Error on rank {MPI.COMM_WORLD.rank}: {message}", err=True)
        # mpiexec drops output that it has not yet passed on when the job is aborted.
        time.sleep(0.2)
        MPI.COMM_WORLD.Abort(1)
