"""Nsight Compute: its reports, and the CSV pages that it exports.

Every input becomes `Launch` records in NVIDIA's names. Those are joined, translated into the
vocabulary, and assembled into a Profile.
"""

from collections.abc import Sequence

from whystall.inputs import Input
from whystall.profile import Profile

FORMATS = "Nsight Compute reports, and their raw, details and source pages as CSV"
COMPANIONS: tuple[str, ...] = ()


def recognizes(file: Input) -> bool:
    from whystall.readers.ncu import files

    return files.recognizes(file)


def read(inputs: Sequence[Input]) -> Profile:
    from whystall.readers.ncu import files

    return files.read(inputs)
