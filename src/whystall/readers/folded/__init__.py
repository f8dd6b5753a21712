"""Folded stacks, which flame graph tools read: `main;solve;dot 120`."""

from collections.abc import Sequence

from whystall.inputs import Input
from whystall.profile import Profile
from whystall.readers.folded.signature import looks_folded

FORMATS = "folded stacks, as for flame graphs"
COMPANIONS: tuple[str, ...] = ()


def recognizes(file: Input) -> bool:
    return not file.is_folder and looks_folded(file.head())


def read(files: Sequence[Input]) -> Profile:
    from whystall.readers.folded.assemble import assemble

    return assemble(files)
