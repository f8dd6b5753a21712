"""`perf stat` in all its layouts, and toplev."""

from tests.builders import stat
from tests.builders.stat import LOCALES, Count
from tests.fuzz import use_bytes as run

__all__ = ["run", "seeds"]

SHARES = {"tma_retiring": 25.0, "tma_backend_bound": 75.0}
WHOLE = [
    Count("task-clock", 1250.5, error=0.5),
    Count("cpu_core/slots/", 4_000_000, running=50, percentages=SHARES),
    Count("cpu_core/topdown-retiring/u", 1_000_000),
    Count("cpu_atom/cycles/", None),
]
INTERVALS = [
    Count(event, 1000, place=place, time=time)
    for time in (1.0, 2.0)
    for place in ("CPU0", "S0-D0-C1")
    for event in ("cycles", "instructions")
]
TABLES = [
    " Performance counter stats for 'system wide':\n\n"
    "                 retiring   bad speculation   frontend bound   backend bound\n"
    "S0-C0      2        25.0%             10.0%            15.0%           50.0%\n",
    " time,cpu,%  tma_retiring,%  tma_backend_bound,\n1.000000000,CPU0,60.0,40.0,\n",
    '{"unit" : "%  tma_retiring"}\n{"metric-value" : "60.0"}\n',
]
TOPLEV = [
    "# 4.8-full on Example CPU\nC0-T1 BE/Mem  Backend_Bound.Memory_Bound  % Slots  37.7  [ 8.0%]\n"
    "C0-T1 BE  Backend_Bound:  50.0 +- 1.5 %\n",
    "1.5,core,Retiring,60.0,% Slots,,,0.0,100.0\n2.5,core,Retiring,40.0,% Slots,,,0.0,100.0\n",
]


def seeds():
    layouts = (stat.text, stat.separated, stat.json_lines)
    written = [layout(counts) for layout in layouts for counts in (WHOLE, INTERVALS)]
    written += [stat.text(WHOLE, LOCALES["fr_FR"]), stat.separated(WHOLE, LOCALES["de_DE"], ";")]
    return [text.encode() for text in written + TABLES + TOPLEV]
