"""Finds the text of source files, which were often recorded on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

import numpy as np

from whystall.errors import InputError
from whystall.inputs.stored import is_stored
from whystall.profile import Profile

# A profile names the files that we open and quote, and it may come from a stranger.
_SUFFIXES = (
    r"c|cc|cpp|cxx|c\+\+|h|hh|hpp|hxx|inc|inl|ipp|tcc|tpp|m|mm|s|cu|cuh|cuf|hip|cl|ptx|f|for|f[0-9]{2}"
    "|cs|go|java|jl|js|kt|lua|mojo|php|py|rb|rs|scala|swift|ts|zig"
)
_SOURCE_NAME = re.compile(rf".*\.({_SUFFIXES})", re.IGNORECASE)


class SourceText:
    """Takes the profile's own copy, else a file under one of the folders, else the recorded path."""

    def __init__(self, profile: Profile, folders: Sequence[str | os.PathLike[str]] = ()) -> None:
        self._profile = profile
        self._embedded = {_parts(path): text for path, text in profile.sources.items()}
        self._copies = profile.folder
        self._folders = [Path(folder) for folder in folders]
        self._lines: dict[str, list[str] | None] = {}
        for folder in self._folders:
            if not folder.is_dir():
                raise InputError(str(folder), "there is no such folder")

    def lines(self, path: str) -> list[str] | None:
        if path not in self._lines:
            text = self._embedded.get(_parts(path)) or _read(self._find(path))
            # Compilers end lines at these alone; splitlines() would break at a form feed too.
            self._lines[path] = (
                re.split(r"\r\n|\n|\r", text.removesuffix("\n").removesuffix("\r")) if text else None
            )
        return self._lines[path]

    def line(self, path: str | None, number: int | None) -> str | None:
        lines = self.lines(path) if path else None
        return lines[number - 1].strip() or None if lines and number and number <= len(lines) else None

    def shareable(self) -> dict[str, str]:
        """By path, the files that may leave this machine: a profile can name any file on it."""
        contexts = self._profile.contexts
        allowed = [folder.resolve() for folder in (Path(), *self._folders, self._copies) if folder]
        texts = dict(self._profile.sources)
        for path in (contexts.strings[file] for file in np.unique(contexts.file)):
            found = None if _parts(path) in self._embedded else self._find(path)
            real = found.resolve() if found else None
            is_allowed = real and _SOURCE_NAME.fullmatch(real.name) and any(map(real.is_relative_to, allowed))
            if is_allowed and (text := _read(real)):
                texts[path] = text
        return texts

    def _find(self, recorded: str) -> Path | None:
        parts = _parts(recorded)
        if not parts or not _SOURCE_NAME.fullmatch(parts[-1]):
            return None
        copy = self._copies and self._copies / recorded.lstrip("/")
        path = copy if copy and is_stored(copy) else self._best_match(parts) or Path(recorded)
        return path if is_stored(path) else None

    def _best_match(self, parts: tuple[str, ...]) -> Path | None:
        """The file whose path ends most like the recorded one. Of equals, the one least deep; else none."""

        def fit(path: Path) -> tuple[int, int]:
            pairs = zip(reversed(path.parts), reversed(parts), strict=False)
            return next((n for n, (a, b) in enumerate(pairs) if a != b), len(parts)), -len(path.parts)

        ranked = sorted(self._by_name.get(parts[-1], ()), key=fit, reverse=True)
        return ranked[0] if ranked and (len(ranked) == 1 or fit(ranked[0]) > fit(ranked[1])) else None

    @cached_property
    def _by_name(self) -> dict[str, set[Path]]:
        found = defaultdict(set)
        for top in self._folders:
            for folder, subfolders, names in os.walk(top.resolve()):
                subfolders[:] = [name for name in subfolders if not name.startswith(".")]
                for name in filter(_SOURCE_NAME.fullmatch, names):
                    found[name].add(Path(folder, name))
        return found


def _read(path: Path | None) -> str | None:
    try:
        return path.read_text("utf-8-sig", errors="replace") if path else None
    except OSError:
        return None


def _parts(path: str) -> tuple[str, ...]:
    """Windows' rules take either slash."""
    return PureWindowsPath(path).parts
