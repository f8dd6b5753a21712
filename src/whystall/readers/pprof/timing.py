"""When the files of a run were recorded."""

from collections.abc import Sequence

from whystall.readers.pprof.tables import Tables

# Some writers give the time since 1970 as the duration.
_DURATIONS = range(1, 366 * 86_400 * 10**9)


def overlap(parts: Sequence[Tables]) -> bool:
    """Whether they were recorded side by side, as ranks are. They are taken to be unless they say."""
    spans = _spans(parts)
    return not spans or spans[-1][0] < min(end for _, end in spans)


def run_seconds(parts: Sequence[Tables]) -> float | None:
    """For how long any was being recorded."""
    durations: list[int] = [tables.message.duration_nanos for tables in parts]
    if not all(duration in _DURATIONS for duration in durations):
        return None
    covered, reached = 0, 0
    for start, end in _spans(parts):
        covered, reached = covered + max(end - max(start, reached), 0), max(reached, end)
    return (covered or max(durations)) / 1e9


def _spans(parts: Sequence[Tables]) -> list[tuple[int, int]]:
    """In order of their starts. Empty unless every file has one."""
    times = sorted((tables.message.time_nanos, tables.message.duration_nanos) for tables in parts)
    are_known = all(start > 0 and duration in _DURATIONS for start, duration in times)
    return [(start, start + duration) for start, duration in times] if are_known else []
