"""Turns Caliper's top-down values into shares of all of a region's slots.

It has written them in three ways:

- In the latest versions, as percentages of the slots, with short names such as `fe_bound`.
- For Skylake and Sapphire Rapids, as fractions of the slots.
- For Haswell and Broadwell, level 1 likewise, but each pair of level 2 in a way of its own.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from whystall.profile.vocabulary import is_possible_share

_SHORT_NAMES = {
    "bad_spec": "bad_speculation",
    "fe_bound": "frontend_bound",
    "be_bound": "backend_bound",
    "br_mispred": "branch_mispredicts",
    "fetch_lat": "fetch_latency",
    "fetch_bw": "fetch_bandwidth",
    "mem_bound": "memory_bound",
}
_SAME_NAMES = ("retiring", "machine_clears", "core_bound", "l1_bound", "l2_bound", "l3_bound")
CAUSES = {
    **_SHORT_NAMES,
    **{name: name for name in (*_SHORT_NAMES.values(), *_SAME_NAMES)},
    "light_ops": "light_operations",
    "heavy_ops": "heavy_operations",
    "branch_mispredict": "branch_mispredicts",
    "frontend_latency": "fetch_latency",
    "frontend_bandwidth": "fetch_bandwidth",
    "ext_mem_bound": "dram_bound",
}
"""By Caliper's names."""
_NAME = re.compile(r"(?:(?:any|avg)#)*topdown\.(\w+)")
_HASWELL_PAIRS = (("frontend_latency", "frontend_bandwidth"), ("branch_mispredict", "machine_clears"))

Fractions = Mapping[str, float]


@lru_cache(maxsize=4096)
def fraction_name(attribute: str) -> str | None:
    found = _NAME.fullmatch(attribute)
    return found[1] if found and found[1] in CAUSES else None


def scale_of(records: Sequence[Fractions]) -> float:
    return 0.01 if any(name in _SHORT_NAMES for record in records for name in record) else 1


def converter(records: Sequence[Fractions]) -> Callable[[Fractions], Fractions]:
    """For these records' fractions, under our names. Nothing but their values says which CPU they are of."""
    for record in records:
        sums = (record.get(one, math.nan) + record.get(other, math.nan) for one, other in _HASWELL_PAIRS)
        if "ext_mem_bound" in record or any(abs(total - 1) < 1e-5 for total in sums):
            return _from_haswell
    return dict


def _from_haswell(recorded: Fractions) -> Fractions:
    def get(cause: str) -> float:
        value = recorded.get(cause, math.nan)
        return max(value, 0) if is_possible_share(value) else math.nan

    # These are fractions of the bad speculation.
    shares = {name: get(name) * get("bad_speculation") for name in ("branch_mispredicts", "machine_clears")}
    # The latency is of all slots. The bandwidth is written as 1 less that, which means nothing.
    frontend = get("frontend_bound")
    shares["fetch_latency"] = frontend if get("fetch_latency") > frontend else get("fetch_latency")
    shares["fetch_bandwidth"] = frontend - shares["fetch_latency"]
    # These are fractions of the cycles. Intel's formulas divide the backend's slots in their ratio.
    stalled = get("memory_bound") + get("core_bound") or math.nan
    shares |= {name: get("backend_bound") * get(name) / stalled for name in ("memory_bound", "core_bound")}
    return {cause: shares.get(cause, value) for cause, value in recorded.items()}
