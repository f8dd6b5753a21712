"""The files that the user gives, as parts of one run."""

import os
from collections.abc import Sequence
from pathlib import Path

from whystall.errors import InputError
from whystall.inputs import Input


def run_name(path: str | Path) -> str:
    """For an input that does not name its program: the name of its file or folder."""
    # Links are not followed: /dev/stdin would become the number of a pipe.
    return _as_text(Path(os.path.normpath(Path(path).absolute())).name)


def file_label(file: Input, files: Sequence[Input]) -> dict[str, str]:
    """What tells the tracks of one file from those of the others."""
    return {"file": file.name} if len(files) > 1 else {}


def not_one_run(file: Input, reason: str) -> InputError:
    return file.error(f"{reason}, so they are not parts of one run. `whystall diff` compares two runs")


def only_one(folder: Input, found: Sequence[Path], plural: str) -> Path:
    """Of the files in a folder that are each a whole run."""
    if len(found) > 1:
        raise folder.error(f"it holds several {plural}. Name one: {', '.join(path.name for path in found)}")
    return found[0]


def _as_text(name: str) -> str:
    """A file's name may have bytes that are not UTF-8, which no result can hold."""
    return os.fsencode(name).decode(errors="replace")
