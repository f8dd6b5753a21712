"""The PC samples of AMD's rocprofv3, as CSV."""

from collections.abc import Sequence

from whystall.inputs import Input
from whystall.profile import Profile
from whystall.readers.rocprof.samples import has_header

FORMATS = "rocprofv3's PC samples as CSV"
COMPANIONS: tuple[str, ...] = ()


def recognizes(file: Input) -> bool:
    return has_header(file)


def read(files: Sequence[Input]) -> Profile:
    from whystall.readers.rocprof.assemble import assemble

    return assemble(files)
