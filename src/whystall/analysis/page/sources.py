"""The source text of a page, which is sent to others."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from whystall.analysis.page.results import Calls, SourceFile
from whystall.analysis.results import Subject
from whystall.analysis.source_text import SourceText
from whystall.profile import Caveat, Profile

_MOST_LINES_OF_A_WHOLE_FILE, _CONTEXT_LINES = 500, 10
_MOST_NAMED = 5


class SharedText(SourceText):
    """Knows only the files that may leave this machine, and with `no_source` none."""

    def __init__(
        self, profile: Profile, folders: Sequence[str | os.PathLike[str]], *, no_source: bool
    ) -> None:
        self._everything, self.no_source = SourceText(profile, folders), no_source
        super().__init__(replace(profile, sources={} if no_source else self._everything.shareable()))

    def is_withheld(self, path: str) -> bool:
        """Whether it is on this machine, but outside the folders that may be shared."""
        return not self.no_source and self.lines(path) is None and self._everything.lines(path) is not None

    def _find(self, recorded: str) -> Path | None:
        return None


def list_files(
    subjects: Sequence[Subject], calls: Sequence[Calls | None], source: SharedText
) -> dict[str, SourceFile]:
    numbers = defaultdict(set)
    for subject in subjects:
        places = [(each.file, each.line) for each in subject.findings]
        places += [(each.file, each.line) for each in subject.lines]
        places += [(wait.file, wait.line) for each in subject.lines for wait in each.waits_for]
        places += [(each.file, each.line) for cause in subject.causes for each in cause.lines]
        for file, line in places:
            if file and line:
                numbers[file].add(line)
    # A call links to its line, in the files that the page has anyway.
    for called in filter(None, calls):
        for table in called.views.values():
            for name, number in set(zip(table.file, table.line, strict=True)):
                if number and called.strings[name] in numbers:
                    numbers[called.strings[name]].add(number)
    return {path: _file(path, wanted, source) for path, wanted in numbers.items()}


def withheld_caveat(paths: Sequence[str]) -> Iterator[Caveat]:
    if paths:
        more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
        yield Caveat(
            "source-left-out",
            f"The text of {', '.join(paths[:_MOST_NAMED])}{more} is left out: a page takes only files under "
            "the working folder or `--source-dir DIR`.",
        )


def _file(path: str, numbers: set[int], source: SharedText) -> SourceFile:
    text = source.lines(path)
    if text is None:
        if source.no_source:
            return SourceFile("no-source", [], [])
        return SourceFile("withheld" if source.is_withheld(path) else "missing", [], [])
    reach = len(text) if len(text) <= _MOST_LINES_OF_A_WHOLE_FILE else _CONTEXT_LINES
    near = {
        n for number in numbers for n in range(max(number - reach, 1), min(number + reach, len(text)) + 1)
    }
    return SourceFile("shown", text[: max(near, default=0)], sorted(near))
