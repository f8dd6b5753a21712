"""Tells the files of a run apart, by their content."""

import re
from contextlib import suppress
from enum import Enum
from pathlib import Path

from whystall.errors import InputError
from whystall.inputs import open_stream

_START_BYTES = 1 << 16


class Kind(Enum):
    """With what finds it. Every pattern starts with a literal or at the start, which makes it quick."""

    LINES = re.compile(r"\A\s*+kernel line\s+:\s+count\s+latency")
    POWER = re.compile(r"\A\s*+kernel_name = .*+\s++kernel_launch_uid = .*+\s++Kernel Average Power Data")
    LOG = re.compile(r"GPGPU-Sim Simulator Version (\d[\d.]{0,20}) +\[build [^\]\n]{0,400}+\] \*\*\*")
    PTX = re.compile(r"\A(?:\s++|//.*+)*+\.version\s+\d")


def kind_of(head: str) -> Kind | None:
    found = next((kind for kind in Kind if kind.value.search(head)), None)
    # A log may have been cut down to its reports.
    return found or (Kind.LOG if "\ngpu_tot_sim_cycle = " in head else None)


def files_in(folder: Path) -> dict[Path, Kind]:
    """Only the start of each is read, since programs, their data and their traces lie there too."""
    found = {}
    with suppress(OSError):
        for path in sorted(filter(Path.is_file, folder.iterdir())):
            with suppress(InputError), open_stream(path) as file:
                if kind := kind_of(file.read(_START_BYTES).decode("utf-8-sig", "replace")):
                    found[path] = kind
    return found
