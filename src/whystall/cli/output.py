"""Where results go, in which format, and which sources they may quote; and the progress until then."""

import codecs
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from whystall.errors import ChoiceError, InputError
from whystall.escaping import printable_lines
from whystall.files import check_replaces_no_input, input_paths, replacing

if TYPE_CHECKING:
    from rich.text import Text

    from whystall.analysis.scan import Team, Workers
    from whystall.analysis.source_text import Quoting, SourceText
    from whystall.profile import Profile, ProfileWarning

FORMATS = {
    "text": ".txt",
    "json": ".json",
    "html": ".html",
    "md": ".md",
    "sarif": ".sarif",
    "csv": ".csv",
    "svg": ".svg",
    "dot": ".dot",
}
REPORT_FORMATS = ("text", "json", "html", "md", "sarif", "svg", "dot")
SAVED = ".whystall"
PATIENCE_SECONDS = 1.0

_WIDTH_OF_FILES = 110
_MAX_WIDTH = 130


class Output:
    """The destination of a command's result. Make it first, so that a bad one fails before any work."""

    def __init__(
        self,
        file: Path | None = None,
        format_name: str | None = None,
        inputs: Sequence[str | Path | None] = (),
        formats: Sequence[str] = ("text",),
    ) -> None:
        self._file = None if file == Path("-") else file
        self.format = format_name or _format_of(self._file)
        if self.format not in formats:
            raise ChoiceError(f"this command does not give {self.format}", formats)
        self._is_terminal = self._file is None and sys.stdout.isatty()
        self.width = (
            min(shutil.get_terminal_size().columns, _MAX_WIDTH) if self._is_terminal else _WIDTH_OF_FILES
        )
        self._inputs = input_paths(inputs)
        if self._file:
            check_destination(self._file, self._inputs)

    def sources(self, profile: "Profile", folders: Sequence[Path], *, no_source: bool) -> "SourceText":
        """Give the source text that this output may quote. The output will replace none of those files."""
        from whystall.analysis.source_text import SourceText

        source = SourceText(profile, folders, self.quoting(no_source=no_source))
        if self._file:
            # Some inputs were found only by reading, such as a database's files and the sources.
            self._inputs += source.all_inputs()
            check_replaces_no_input(self._file, self._inputs)
        return source

    def protect_inputs(self, profile: "Profile", folders: Sequence[Path] = ()) -> None:
        """Keep an output that quotes no source text from replacing any of those files."""
        if self._file:
            self.sources(profile, folders, no_source=True)

    def quoting(self, *, no_source: bool) -> "Quoting":
        """Text on standard output is for the user's own eyes, and all else is made for sharing."""
        if no_source:
            return "none"
        return "all" if self._file is None and self.format == "text" else "shareable"

    def write_lines(self, lines: Sequence["Text"]) -> None:
        if self._is_terminal:
            _print_in_colour(lines)
        else:
            self.write("".join(f"{line.plain.rstrip()}\n" for line in lines).encode(errors="replace"))

    def write(self, data: bytes) -> None:
        if self._file is None:
            click.echo(data, nl=False)
            return
        with replacing(self._file, self._inputs) as file:
            file.write(data)


def check_destination(file: Path, inputs: Iterable[Path]) -> None:
    if not file.parent.is_dir():
        raise InputError(str(file), "cannot write it: there is no such folder")
    if file.is_dir():
        raise InputError(str(file), "cannot write it: it is a folder")
    check_replaces_no_input(file, inputs)


def metrics_inputs(metrics_file: Path | None) -> list[Path]:
    """List the files that are read for `--metrics-file`."""
    if metrics_file is None:
        return []
    from whystall.hardware.metric_files import files_behind

    return files_behind(metrics_file)


def print_warnings(warnings: Iterable["ProfileWarning"]) -> None:
    """Print the warnings of a result that has no place for them, such as an export."""
    for warning in warnings:
        click.echo(printable_lines(f"{warning.code}: {warning.message}"), err=True)


def _print_in_colour(lines: Sequence["Text"]) -> None:
    from rich.console import Console

    from whystall.reports.text.blocks import to_ascii

    console = Console(soft_wrap=True)
    encoding = console.encoding
    if codecs.lookup(encoding).name != "utf-8":
        lines = [line.copy() for line in lines]
        for line in lines:
            # Each character is replaced by one, so the styles stay where they are.
            line.plain = to_ascii(line.plain).encode(encoding, "replace").decode(encoding)
    console.print(*lines, sep="\n")


def _format_of(file: Path | None) -> str:
    suffix = file.suffix.lower() if file else ""
    by_suffix = {"": "text"} | {suffix: name for name, suffix in FORMATS.items()}
    if suffix not in by_suffix:
        raise ChoiceError(f"{file}: no format has this suffix, and -f names none", FORMATS.values())
    return by_suffix[suffix]


# ---- Progress


@contextmanager
def scan_progress(team: "Team | None" = None) -> Iterator["Workers"]:
    """Give the workers for a scan of many tracks. The first of the team shows the progress."""
    from whystall.analysis.scan import Alone, Workers

    team = Alone() if team is None else team
    with progress_bar() if team.rank == 0 else nullcontext() as show:
        yield Workers(team, show and partial(show, "Reading tracks"))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """Give a function to call with the task, the units done and all units. The bar appears after a while."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from whystall.reports.words import clipped

    bar, started = Progress(console=Console(stderr=True), transient=True), time.monotonic()
    task = bar.add_task("")

    def show(what: str, done: int, total: int) -> None:
        if time.monotonic() - started >= PATIENCE_SECONDS:
            bar.start()
            bar.update(task, description=escape(clipped(what, 40)), completed=done, total=total)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
