"""The samples of Linux perf: perf.data, and the text of `perf script`.

The user's perf turns a perf.data into that text, so one parser serves both. It sums samples by thread,
event and stack into a `Tally`. Only then are the few distinct addresses looked up.
"""

from collections.abc import Sequence

from whystall.inputs import Input
from whystall.profile import Profile

FORMATS = "perf.data, and the output of `perf script`"
COMPANIONS: tuple[str, ...] = ()


def recognizes(file: Input) -> bool:
    from whystall.readers.perf_samples import container, text

    return container.recognizes(file) or text.recognizes(file)


def read(files: Sequence[Input]) -> Profile:
    from whystall.readers.perf_samples.assemble import assemble

    return assemble(files)
