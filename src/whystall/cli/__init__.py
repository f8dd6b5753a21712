"""The command line. Commands import what they need when they run, so that --help is instant."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from whystall.cli import completion
from whystall.cli.analyze import analyze
from whystall.cli.build import build
from whystall.cli.diff import diff
from whystall.cli.drgpu import drgpu
from whystall.cli.explain import explain
from whystall.cli.export import export
from whystall.cli.record import record
from whystall.cli.sim import demo, sim
from whystall.cli.source import source
from whystall.cli.views import top, tree
from whystall.errors import GateError, WhystallError
from whystall.escaping import printable_lines

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_SIMULATOR_THRESHOLDS = 5000, 10, 100

# On its way out Python would search all objects for cycles, several times.
atexit.register(gc.freeze)


class _GateTripped(click.ClickException):
    exit_code = 3


class _Whystall(click.Group):
    """This makes `analyze` the default command, and turns every expected failure into a message."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own_options = {name for option in self.get_params(ctx) for name in option.opts}
        if args and args[0] not in self.commands and args[0] not in own_options:
            args = ["analyze", *args]
        _collect_garbage_rarely(simulates=args[:1] == ["sim"])
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        return super().shell_complete(ctx, incomplete) or completion.files(incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        if not {"-h", "--help"}.intersection(ctx.args):
            _import_numpy()
        try:
            with _flushing_output():
                return super().invoke(ctx)
        except GateError as error:
            raise _GateTripped(printable_lines(str(error))) from None
        except WhystallError as error:
            raise click.ClickException(printable_lines(str(error))) from None
        except MemoryError:
            raise click.ClickException("out of memory") from None
        except BrokenPipeError:
            raise  # click ends quietly.
        except OSError as error:
            # The disk may be full under standard output, or under a temporary file.
            raise click.ClickException(printable_lines(str(error))) from None


def _collect_garbage_rarely(*, simulates: bool) -> None:
    # Readers make millions of small objects that all stay, and searching them for cycles doubles the time.
    # The simulator's garbage holds large arrays and must go soon, so it only spares the objects that are old.
    if simulates:
        gc.set_threshold(*_SIMULATOR_THRESHOLDS)
    else:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def _import_numpy() -> None:
    """Keep OpenBLAS from starting threads, which costs more than a small report. Few runs multiply a matrix.

    The variable is removed again, or a program that we record or simulate would inherit it.
    """
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        try:
            import numpy  # noqa: F401
        finally:
            del os.environ[_BLAS_THREADS]


@contextmanager
def _flushing_output() -> Iterator[None]:
    """Flush now. Left to Python, a failure would be printed after our message, with another exit code."""
    try:
        yield
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            with suppress(OSError):
                sys.stdout.close()
            raise


@click.group(
    cls=_Whystall,
    commands=[analyze, top, tree, source, diff, record, sim, build, export, demo, explain, drgpu],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="whystall")
def main() -> None:
    """Why your code stalls, on which line, and what a fix would gain.

    Without a command, `whystall PATH...` is `whystall analyze PATH...`.

    \b
    Examples:
      whystall demo                     a simulated example
      whystall sim app.cu -- ARGS       profile CUDA code with no GPU
      whystall record cpu -- ./app      measure with perf, and report
      whystall record gpu -- ./app      the same with Nsight Compute
      whystall report.ncu-rep           causes, lines and advice
      whystall source report.ncu-rep    the hot lines in their files
      whystall diff BEFORE AFTER        did the change help?
      whystall top database --stats     costs across ranks
      whystall explain long_scoreboard  what a cause or a rule means

    \b
    Completion in bash (for zsh, write zsh_source):
      eval "$(_WHYSTALL_COMPLETE=bash_source whystall)"
    """
