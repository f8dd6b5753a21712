"""HPCToolkit's experiment.xml and .metric-db files."""

from functools import partial

from tests.builders.experiment import write_experiment
from tests.fuzz._folders import joined, use_files
from tests.fuzz.hpctoolkit_v4 import PROGRAM

_NAMES = ["experiment.xml", *(f"1.app-00000{rank}-000-7f0100-99-0.metric-db" for rank in (0, 1))]


def seeds():
    write = partial(write_experiment, calls=PROGRAM)
    return [
        joined(partial(write, threads=True), _NAMES),
        joined(partial(write, statistics=True, views={"rate": "#1/#0"}), _NAMES[:1]),
    ]


def run(data):
    use_files(data, _NAMES)
