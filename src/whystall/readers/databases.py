"""Finds the database that a file lies in, if it is none that a reader knows by its content."""

import os
from pathlib import Path

from whystall.readers.hpctoolkit.members import is_database

_HPCTOOLKIT_FOLDERS = ("metrics", "src")
_SCOREP_FILES = ("scorep.cfg", "scorep.filter", "scorep.log", "MANIFEST.md")


def database_around(file: Path) -> Path | None:
    """HPCToolkit's or Score-P's folder, or the anchor file of an OTF2 trace."""
    file = file.absolute()
    if file.name in _SCOREP_FILES:
        return file.parent
    for inner in (file, *file.parents[:-1]):
        is_its_own = inner == file or inner.name in _HPCTOOLKIT_FOLDERS
        if is_its_own and is_database(inner.parent):
            return inner.parent
    # A trace is NAME.otf2, NAME.def and the folder NAME. It often lies among other files.
    anchors = [file.with_suffix(".otf2"), Path(f"{file.parent}.otf2")]
    return next(filter(os.path.isfile, anchors), None) if file.suffix in (".def", ".evt") else None
