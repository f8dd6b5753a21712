"""Folded stacks, as several tools spell them."""


def folded(counts):
    """A stack has one count, or a tuple of two."""
    cells = {stack: count if isinstance(count, tuple) else (count,) for stack, count in counts.items()}
    return "".join(f"{stack} {' '.join(map(str, numbers))}\n" for stack, numbers in cells.items())


PERF = folded({"app": 1, "app;main;solve;dot_[i]": 60, "app;main;read;vfs_read_[k]": 30, "swapper": 9})
PY_SPY = folded(
    {
        "<module> (run.py:20);fit (model.py:7)": 50,
        "<module> (run.py:20);fit (model.py:8)": 30,
        "<module> (run.py:1);<module> (model.py:2)": 15,
        "": 5,
    }
)
DTRACE = folded({"app`main+0x1c;libc.so.1`_Z4copyPc+0x4": 2.5, "app`main+0x2a": 0.25})
DIFFERENTIAL = folded({"main;solve": (70, 20), "main;read": (0, 5), "main": (3, 3)})
