"""The files that the user gives as parts of one run, and the warnings that readers share about them."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from whystall.errors import InputError
from whystall.inputs import Input
from whystall.profile import ProfileWarning

RECORD_CAUSES = "Record them with `whystall record cpu -- COMMAND`."
MIN_SAMPLES = 100
"""With fewer, a reader warns that shares are rough."""
_MAX_LISTED = 4


def run_name(path: str | Path) -> str:
    """Name a run after its file or folder, for an input that does not name its program."""
    # Links are not followed: /dev/stdin would become the number of a pipe.
    name = Path(os.path.normpath(Path(path).absolute())).name
    # A name may have bytes that are not UTF-8, which no result can hold.
    return os.fsencode(name).decode(errors="replace")


def file_label(file: Input, files: Sequence[Input]) -> dict[str, str]:
    """Give the label that tells one file's tracks from those of the others, if there are others."""
    return {"file": file.name} if len(files) > 1 else {}


def not_one_run(file: Input, reason: str) -> InputError:
    return file.error(f"{reason}, so they are not parts of one run. `whystall diff` compares two runs")


def only_one(folder: Input, found: Sequence[Path], plural: str) -> Path:
    """Refuse a folder with several files that are each a whole run, and else give its one such file."""
    if len(found) > 1:
        raise folder.error(f"it holds several {plural}. Name one: {', '.join(path.name for path in found)}")
    return found[0]


def listed(items: Iterable[str]) -> str:
    """Join the first few distinct items for a message, and say how many more there are."""
    shown = list(dict.fromkeys(items))
    if len(shown) > _MAX_LISTED:
        shown[_MAX_LISTED - 1 :] = [f"and {len(shown) - _MAX_LISTED + 1:,} more"]
    return ", ".join(shown)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def left_out(metrics: Collection[str], reason: str, code: str = "not-counted") -> Iterator[ProfileWarning]:
    """Warn of the metrics that a reader had to leave out, if there are any."""
    if metrics:
        yield ProfileWarning(code, f"Left out, as {reason}: {listed(metrics)}.")
