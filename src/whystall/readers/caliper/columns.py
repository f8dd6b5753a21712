"""What a column holds. Its name is that of a measured attribute, after each operation that was applied.

sum#time.duration.ns                the time of a region itself
inclusive#sum#time.duration         with the regions in it
max#inclusive#sum#time.duration     the largest of those among the ranks
max#time.duration.ns                the longest time between two events, which is of no use here
"""

import re
from functools import lru_cache
from typing import NamedTuple

TIME, GPU_TIME, SAMPLES, SLOTS = "time", "time (gpu)", "samples", "slots"
COUNT = "count"

_SUMS, _INCLUSIVE_SUMS = ("sum", "scale"), ("inclusive", "iscale")
_STATISTICS = ("min", "max", "avg", "variance", "avg.sum", "avg.count")
# The better source of a metric comes first.
_METRICS = {
    "time.duration.ns": TIME,
    "time.duration": TIME,
    "cupti.host.duration": TIME,
    "rocm.host.duration": TIME,
    "time.inclusive.duration.ns": TIME,
    "time.inclusive.duration": TIME,
    "scount": TIME,
    "cupti.activity.duration": GPU_TIME,
    "rocm.activity.duration": GPU_TIME,
    "t.gpu.c": GPU_TIME,
    "t.gpu.r": GPU_TIME,
    "topdown.slots": SLOTS,
    "region.count": "visits",
    "rc.count": "visits",
    COUNT: COUNT,
}
_COUNTERS = re.compile(r"papi\.(?!topdown)|libpfm\.counter\.")
# Caliper sums whatever it may aggregate, even levels and the times of day.
_NO_AMOUNTS = re.compile(r"highwatermark|hwm|memstat\.|umpire\.|\.slot$|offset|timestamp|starttime|topdown")
_SPELLINGS = {"sec": "seconds", "nsec": "ns", "Byte": "bytes", "count": "events"}


class Column(NamedTuple):
    source: str
    """The name without the statistic. The columns of one source describe the same amounts."""
    statistic: str
    """Across ranks, or `sum` for the amounts themselves."""
    measured: str
    """The attribute that it all began with."""
    is_inclusive: bool

    @property
    def metric(self) -> str:
        return _METRICS.get(self.measured, self.measured)

    @property
    def is_timer_of_visits(self) -> bool:
        return self.measured.startswith("time.inclusive.")

    @property
    def preference(self) -> tuple[int, bool]:
        """Lowest for the best source of a metric. Own values need no subtraction, so keep their digits."""
        return list(_METRICS).index(self.measured) if self.measured in _METRICS else 0, self.is_inclusive


@lru_cache(maxsize=4096)
def describe(name: str) -> Column | None:
    """None unless it is about amounts that add up."""
    *operations, measured = name.split("#")
    statistic, is_sum = "sum", measured in (COUNT, "scount")
    if len(operations) + is_sum > 1 and operations[0] in _STATISTICS:
        statistic = operations.pop(0)
    is_known = measured in _METRICS or _COUNTERS.match(measured)
    if not is_known and (not operations or _NO_AMOUNTS.search(measured)):
        return None
    if any(operation not in _SUMS + _INCLUSIVE_SUMS for operation in operations):
        return None
    is_inclusive = measured.startswith("time.inclusive.") or any(op in _INCLUSIVE_SUMS for op in operations)
    source = "#".join([*(operation for operation in operations if operation != "sum"), measured])
    return Column(source, statistic, measured, is_inclusive)


def unit_of(column: Column, stated: str, *, are_whole: bool) -> str:
    """`are_whole` is whether all of its values are whole numbers."""
    if column.metric in ("visits", SLOTS):
        return column.metric
    if stated:
        return _SPELLINGS.get(stated, stated)
    if column.metric not in (TIME, GPU_TIME):
        return "events"
    if "scale#" in column.source or column.measured == "scount":
        return "seconds"
    if column.measured in ("time.duration", "time.inclusive.duration"):
        # The old timer counts whole microseconds, unless it is told to give seconds.
        return "usec" if are_whole else "seconds"
    return "ns"
