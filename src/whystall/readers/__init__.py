"""The registry of formats. Each turns files into a Profile."""

import importlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from whystall import limits
from whystall.errors import WhystallError
from whystall.inputs import Input, open_input
from whystall.profile import Profile
from whystall.readers.databases import database_around
from whystall.readers.foreign import refusal
from whystall.readers.run_files import not_one_run


class Reader(Protocol):
    """What a format's module defines.

    Every input is offered to the readers in turn, so each imports what is slow to load only where it uses it.
    """

    FORMATS: str
    """What it reads, for messages."""
    COMPANIONS: tuple[str, ...]
    """The suffixes of the files that it also reads, beside the one that is named or in a named folder."""

    def recognizes(self, file: Input, /) -> bool:
        """Goes by the content, never the name."""

    def read(self, files: Sequence[Input], /) -> Profile:
        """The files are parts of one run."""


# Modules of this package, asked in order: those with a signature first, and the vaguest last.
READERS = (
    "saved",
    "hpctoolkit",
    "otf2",
    "cube",
    "pprof",
    "caliper",
    "rocprof",
    "gpgpusim",
    "perf_samples",
    "perf_stat",
    "ncu",
    "folded",
)
_NO_RUN = "it is a folder with no database or trace. If its files are parts of one run, name them all"


def read(paths: Sequence[str | os.PathLike[str]]) -> Profile:
    if not paths:
        raise WhystallError("there is no file to read")
    readers, files = zip(*(_recognized(open_input(path)) for path in paths), strict=True)
    for reader, file in zip(readers, files, strict=True):
        if reader is not readers[0]:
            raise not_one_run(file, f"it is of another format than {files[0].name}")
    profile: Profile = readers[0].read(files)
    if profile.contexts.depth.max() > limits.TREE_DEPTH:
        raise files[0].error(f"its tree of calls is deeper than the limit of {limits.TREE_DEPTH:,} levels")
    return profile


def is_part_of(file: Path, given: Path) -> bool:
    """Whether reading `given` may read `file`. Both exist."""
    folder = given if given.is_dir() else given.parent
    if given.samefile(file) or not folder.samefile(file.parent):
        return given.samefile(file)
    return any(file.suffix in each.COMPANIONS and each.recognizes(open_input(folder)) for each in _readers())


def _readers() -> Iterator[Reader]:
    return (importlib.import_module(f"{__name__}.{name}") for name in READERS)


def _recognized(file: Input) -> tuple[Reader, Input]:
    """The reader, and what to give it."""
    if reader := _reader_of(file):
        return reader, file
    file.check_head()
    if cause := refusal(file):
        raise file.error(cause)
    around = database_around(file.path) if file.path else None
    if around and (reader := _reader_of(database := open_input(around))):
        return reader, database
    problem = _NO_RUN if file.is_folder else "the format is not recognised"
    raise file.error("\n  ".join([f"{problem}. whystall reads:", *(each.FORMATS for each in _readers())]))


def _reader_of(file: Input) -> Reader | None:
    return next((reader for reader in _readers() if reader.recognizes(file)), None)
