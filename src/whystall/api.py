"""What the commands call. The names in `__all__` are public."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from whystall import readers
from whystall.analysis import annotation
from whystall.analysis.cpu.choice import CpuChoice
from whystall.analysis.pruning import Limits
from whystall.analysis.report import build_report
from whystall.analysis.results import Report
from whystall.analysis.scan import Scanner, Workers
from whystall.analysis.selection import select, select_tracks
from whystall.analysis.source_text import SourceText
from whystall.analysis.views.results import View
from whystall.analysis.views.view import Request, build_view
from whystall.files import replacing
from whystall.profile import Profile

__all__ = ["Profile", "Report", "analyze", "read"]


def read(*paths: str | os.PathLike[str]) -> Profile:
    """Reads the files of one run, in any supported format. "-" is standard input.

    Raises WhystallError, with the file's name and the cause, if one cannot be read.
    """
    return readers.read(paths)


def analyze(
    profile: Profile,
    *,
    kernel: str | None = None,
    launch: int | None = None,
    source_dirs: Sequence[str | os.PathLike[str]] = (),
    limit: int | None = None,
    cpu: str | None = None,
    metrics_file: str | os.PathLike[str] | None = None,
) -> Report:
    """Why each kernel or program is slow, and where.

    `kernel` is a regular expression to search names for, and `launch` a position in the input, from 0.
    `source_dirs` are searched for source files. `limit` is the most entries in each list, after which
    one more row sums the rest. `cpu` names the CPU's model, and `metrics_file` a vendor's formulas.
    Raises WhystallError, listing the choices, if nothing matches.
    """
    choice = CpuChoice(cpu, None if metrics_file is None else Path(metrics_file))
    return report(profile, kernel, launch, source_dirs, Limits.uniform(limit), choice)


def report(
    profile: Profile,
    kernel: str | None,
    launch: int | None,
    source_dirs: Sequence[str | os.PathLike[str]],
    limits: Limits,
    cpu: CpuChoice,
    workers: Workers | None = None,
) -> Report:
    """`analyze`, with a limit for each list and a progress bar."""
    return build_report(
        profile, select(profile, kernel, launch), SourceText(profile, source_dirs), limits, workers, cpu
    )


def save(
    profile: Profile, path: str | os.PathLike[str], *, source_dirs: Sequence[str | os.PathLike[str]] = ()
) -> None:
    """Writes a `.whystall` file, whole or not at all.

    It carries the source files that lie under the working folder or `source_dirs`.
    """
    from whystall.profile import saved

    with replacing(Path(path)) as file:
        saved.write(replace(profile, sources=SourceText(profile, source_dirs).shareable()), file)


def view(
    profile: Profile,
    request: Request,
    *,
    tracks: Sequence[str] = (),
    kernel: str | None = None,
    launch: int | None = None,
    workers: Workers | None = None,
) -> View:
    """What `top` and `tree` show. `tracks` are conditions on labels, such as "rank=0-3"."""
    chosen = select_tracks(profile, tracks)
    if kernel is not None or launch is not None:
        subjects = select(profile, kernel, launch)
        chosen = np.intersect1d(chosen, np.concatenate([subject.tracks for subject in subjects]))
        if subjects[0].roots is not None and request.focus is None:
            request = replace(request, focus=kernel)
    return build_view(Scanner(profile, chosen, workers), request)


def annotate(
    profile: Profile,
    *,
    kernel: str | None = None,
    launch: int | None = None,
    source_dirs: Sequence[str | os.PathLike[str]] = (),
    limit: int | None = None,
    instructions: bool = False,
    cpu: CpuChoice,
) -> annotation.Annotation:
    """The lines of `analyze`, laid out in their files. Only the `source` command offers it."""
    source = SourceText(profile, source_dirs)
    return annotation.annotate(
        profile, select(profile, kernel, launch), source, limit, cpu, instructions=instructions
    )
