"""The .metric-db files beside experiment.xml: a dense table of doubles for each thread."""

import re
from pathlib import Path

import numpy as np

from whystall.inputs import open_input
from whystall.profile.arrays import Floats, are_amounts

_MAGIC = b"HPCPROF-metricdb"
_SHAPE_START, _VALUES_START = 24, 32
_NAME = re.compile(r"-(?P<rank>\d{6,})-(?P<thread>\d{3,})-[0-9a-f]+-\d+")


def labels_of(path: Path) -> dict[str, str]:
    found = _NAME.search(path.name)
    return {key: str(int(found[key])) for key in ("rank", "thread")} if found else {"file": path.name}


def read_column(path: Path, column: int) -> Floats:
    """A value for each row."""
    file = open_input(path)
    if not _MAGIC.startswith(file.data[: len(_MAGIC)]):
        raise file.error("it is not one of HPCToolkit's .metric-db files")
    rows, columns = (int.from_bytes(file.data[at : at + 4], "big") for at in (_SHAPE_START, _SHAPE_START + 4))
    if len(file.data) < _VALUES_START + 8 * rows * columns:
        raise file.error(f"the file is truncated: it is too short for {rows:,} rows of {columns:,} values")
    if column >= columns:
        raise file.error(f"it does not fit experiment.xml, which names a column {column} of its {columns}")
    values = np.frombuffer(file.data, ">f8", rows * columns, _VALUES_START)[column::columns].astype(
        np.float64
    )
    if not are_amounts(values):
        raise file.error("the file is damaged: a value is not a number, or far too large")
    return values
