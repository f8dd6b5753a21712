from tests.builders.pprof import pprof
from tests.fuzz import use_bytes as run

__all__ = ["run", "seeds"]


def seeds():
    stack = "main main.go:5 > solve solve.go:9 + dot dot.go:2"
    return [
        pprof([(stack, [2, 20], {"tid": 1}), ("main main.go:6 > 0x40", [1, 10], {"tid": 2})], duration=50),
        pprof(
            [(stack, [1, -9], {"user": "a"}), ("_Z1fv", [1, 4], {"bytes": 8})], default="cpu", packed=False
        ),
        pprof([("", [3])], {"space": "bytes"}, start=5, duration=5, order=(6, 5, 4, 3, 2, 1, 9, 10)),
    ]
