"""Runs the command with little memory and CPU time, as a test of its limits."""

import resource
import subprocess
import sys

_BYTES, _CPU_SECONDS = 2 << 30, 30


def _cap():
    resource.setrlimit(resource.RLIMIT_AS, (_BYTES, _BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))


def refusal_under_cap(*arguments):
    """The message. Fails unless the command refuses its input cleanly."""
    command = [sys.executable, "-m", "whystall", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=_cap)
    assert done.returncode == 1, done.stderr
    assert done.stderr.startswith("Error: "), done.stderr
    assert "out of memory" not in done.stderr
    return done.stderr
