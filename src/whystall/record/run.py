"""Runs a profiler around the user's command."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from whystall.errors import WhystallError
from whystall.profile import Caveat

_KEPT_BYTES = 1 << 16
_STANDARD_ERROR = 2


class Plan(NamedTuple):
    arguments: list[str]
    """The profiler, its options, and the user's command."""
    no_causes: str | None = None
    """Why the recording will give no tree."""
    caveats: Sequence[Caveat] = ()


class Outcome(NamedTuple):
    status: int
    was_interrupted: bool
    output: str
    """The end of standard output, if it was watched."""


def check_command(command: Sequence[str]) -> None:
    if shutil.which(command[0]) is None:
        here = f" For the one in this folder, write ./{command[0]}." * bool(shutil.which(f"./{command[0]}"))
        raise WhystallError(f"{command[0]}: there is no such program, or it is not executable.{here}")


def run(plan: Plan, *, watch: bool = False) -> Outcome:
    """All output goes to standard error. A signal ends the command, and the profiler still saves its data."""
    tail = b""
    stdout = subprocess.PIPE if watch else _STANDARD_ERROR
    with subprocess.Popen(plan.arguments, stdout=stdout) as process, _passing_signals(process) as signals:
        while process.stdout and (chunk := os.read(process.stdout.fileno(), _KEPT_BYTES)):
            tail = (tail + chunk)[-_KEPT_BYTES:]
            sys.stderr.buffer.write(chunk)
            sys.stderr.flush()
        process.wait()
    return Outcome(process.returncode, bool(signals), tail.decode(errors="replace"))


@contextmanager
def _passing_signals(process: subprocess.Popen[bytes]) -> Iterator[list[int]]:
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        received.append(number)
        # From a terminal the profiler has had it too, and a second does no harm. The third insists.
        process.send_signal(signal.SIGINT if len(received) < 3 else signal.SIGKILL)

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
