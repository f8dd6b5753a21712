"""Runs the worker, and turns each way in which it can end into a profile or a message."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from whystall.errors import InputError, MissingPackageError
from whystall.profile import Profile, saved

REFUSED = 3
"""The worker's exit code when its output is the cause of an InputError."""


def read_in_worker(anchor: Path, name: str) -> Profile:
    if not find_spec("_otf2"):
        raise MissingPackageError(f"{name}: reading an OTF2 trace needs the otf2 package", "whystall[otf2]")
    # It finds the modules that we do, and none in the current folder.
    done = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.worker", anchor.name],
        cwd=anchor.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path if entry)},
    )
    if done.returncode == REFUSED:
        raise InputError(name, done.stdout.decode(errors="replace"))
    if done.returncode < 0:
        ending = signal.strsignal(-done.returncode)
        raise InputError(name, f"the OTF2 library stopped on it ({ending}), so the trace may be damaged")
    if done.returncode:
        raise RuntimeError(f"the OTF2 worker failed:\n{done.stderr.decode(errors='replace')}")
    return saved.read(done.stdout, name)
