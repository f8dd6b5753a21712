"""The power report of AccelWattch or GPUWattch."""

import math
import re
from typing import NamedTuple

from whystall.inputs import Input

_TERMS = {"kernel_avg_power": "watts", "gpu_avg_PIPE_A": "pipe_a"}
_VALUE = re.compile(rf"^({'|'.join(_TERMS)}),? = *(\S+) *\n", re.MULTILINE)


class Power(NamedTuple):
    """Of the kernels that one of the log's reports names."""

    symbols: tuple[str, ...]
    values: dict[str, float]
    """Empty for a kernel that spans no sample."""


def read_power(file: Input) -> list[Power]:
    found = []
    for section in file.text().split("kernel_name =")[1:]:
        try:
            values = {_TERMS[key]: float(value) for key, value in _VALUE.findall(section)}
        except ValueError as error:
            raise file.error(f"the power report is damaged ({error})") from None
        symbols, is_whole, _ = section.partition("\n")
        if symbols.strip() and is_whole:
            found.append(Power(tuple(symbols.split()), {k: v for k, v in values.items() if math.isfinite(v)}))
    return found
