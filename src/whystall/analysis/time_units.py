"""The units in which inputs give time."""

_SECONDS = {"s": 1, "sec": 1, "seconds": 1, "ms": 1e-3, "msec": 1e-3, "us": 1e-6, "usec": 1e-6, "ns": 1e-9}


def seconds_in(unit: str) -> float | None:
    """None if it is no unit of time."""
    return _SECONDS.get(unit)
