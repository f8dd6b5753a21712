"""HPCToolkit's meta.db and profile.db."""

from functools import partial

from tests.builders.calls import calls
from tests.builders.database import write_database
from tests.fuzz._folders import joined, use_files

_NAMES = ["meta.db", "profile.db"]
PROGRAM = calls({"main;2;loop 3;~helper;7": [1, 3], "main;4;libm": [2, 0]}, work={"main;4": [5, 6]})
_KERNEL = calls(**{name: {"<gpu kernel>;k;3": n} for name, n in {"GINS": 9, "GINS:STL_GMEM": 6}.items()})


def seeds():
    return [joined(partial(write_database, calls=each), _NAMES) for each in (PROGRAM, _KERNEL)]


def run(data):
    use_files(data, _NAMES)
