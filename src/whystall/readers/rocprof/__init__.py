"""The PC samples of AMD's rocprofv3, as CSV."""

from collections.abc import Sequence

from whystall.inputs import Input
from whystall.profile import Profile
from whystall.readers.rocprof.assemble import assemble
from whystall.readers.rocprof.samples import find_header, read_samples

FORMATS = "rocprofv3's PC samples as CSV"
COMPANIONS = ()


def recognizes(file: Input) -> bool:
    return find_header(file) is not None


def read(files: Sequence[Input]) -> Profile:
    return assemble(read_samples(files))
