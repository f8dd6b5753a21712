from tests.builders.folded import DIFFERENTIAL, DTRACE, PERF, PY_SPY
from tests.fuzz import use_bytes as run

__all__ = ["run", "seeds"]


def seeds():
    pasted = f"$ cat out.folded\n# comment\n{PERF}a;b - c.rb:3;d.py:e:4 -80\n$ "
    return [text.encode() for text in (pasted, PY_SPY, DTRACE, DIFFERENTIAL, "void f(int) 3\n")]
