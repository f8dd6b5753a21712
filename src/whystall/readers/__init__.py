"""The registry of formats. Each turns files into a Profile."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from whystall.errors import WhystallError
from whystall.profile import Profile
from whystall.readers import gpgpusim, hpctoolkit, ncu, otf2, perf_samples, perf_stat, saved
from whystall.readers.foreign import refusal
from whystall.readers.inputs import Input, open_input


class Reader(Protocol):
    """What a format's module defines."""

    FORMATS: str
    """What it reads, for messages."""
    COMPANIONS: tuple[str, ...]
    """The suffixes of the files that it also reads, beside the one that is named or in a named folder."""

    def recognizes(self, file: Input, /) -> bool:
        """Goes by the content, never the name."""

    def read(self, files: Sequence[Input], /) -> Profile:
        """The files are parts of one run."""


READERS: tuple[Reader, ...] = (saved, hpctoolkit, otf2, gpgpusim, perf_samples, perf_stat, ncu)


def read(paths: Sequence[str | os.PathLike[str]]) -> Profile:
    if not paths:
        raise WhystallError("there is no file to read")
    files = [open_input(path) for path in paths]
    reader = _reader_of(files[0])
    for file in files[1:]:
        if _reader_of(file) is not reader:
            raise file.error(f"it is of another format than {files[0].name}, so not part of the same run")
    return reader.read(files)


def is_part_of(file: Path, given: Path) -> bool:
    """Whether reading `given` may read `file`. Both exist."""
    folder = given if given.is_dir() else given.parent
    is_companion = any(file.suffix in reader.COMPANIONS for reader in READERS)
    return given.samefile(file) or (is_companion and folder.samefile(file.parent))


def _reader_of(file: Input) -> Reader:
    for reader in READERS:
        if reader.recognizes(file):
            return reader
    raise file.error(refusal(file, [reader.FORMATS for reader in READERS]))
