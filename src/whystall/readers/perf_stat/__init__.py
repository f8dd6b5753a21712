"""What `perf stat` prints, in any of its layouts, and the shares that toplev prints.

Each layout's module turns a line into a `Row`. `runs` sorts a file's rows into runs, `tally` adds up a
run's counts, `printed` weighs its percentages, and `assemble` makes the Profile.
"""

from collections.abc import Sequence

from whystall.inputs import Input
from whystall.profile import Profile

FORMATS = "the output of perf stat (text, -x or -j) and of toplev"
COMPANIONS: tuple[str, ...] = ()


def recognizes(file: Input) -> bool:
    from whystall.readers.perf_stat import signs

    return signs.recognizes(file)


def read(files: Sequence[Input]) -> Profile:
    from whystall.readers.perf_stat.assemble import assemble

    return assemble(files)
