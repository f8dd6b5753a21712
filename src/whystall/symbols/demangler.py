"""LLVM's demangler, kept from names that would end the process.

A mangled name can refer back to its own parts, so that 400 characters stand for terabytes, and deep nesting
overflows the stack. The library has no limit on either, and only parsing tells such a name from a real
template's. So any name that could be one goes to a process of its own.
"""

import atexit
import re
import subprocess
import sys
import threading
from contextlib import suppress

import pycxxfilt

# Each reference can at most double the name, but each expansion of a pack multiplies it by the pack's size.
_REFERENCE, _EXPANSION = re.compile(r"[STB][0-9A-Za-z]*_"), re.compile(r"Dp|sp|f[lrLR]|sZ")
_HARMLESS_LENGTH, _HARMLESS_REFERENCES, _HARMLESS_EXPANSIONS = 1000, 8, 1
_MOST_GROWTH, _ABSURD_LENGTH, _MOST_FAILURES = 256, 1 << 22, 3
# The watchdog is a thread in C, so it ends the process though the library never returns.
_HELPER = f"""
import faulthandler, pycxxfilt, sys
for line in sys.stdin:
    faulthandler.dump_traceback_later(1, exit=True)
    try:
        name = pycxxfilt.demangle(line[:-1]) or ""
    except ValueError:
        name = ""
    faulthandler.cancel_dump_traceback_later()
    if len(name) > {_ABSURD_LENGTH}:
        break
    print(name.encode().hex() if len(name) <= {_MOST_GROWTH} * len(line) else "", flush=True)
"""


class _Helper:
    """Gives up after a few failures, since each can take a second."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._failures, self._lock = 0, threading.Lock()
        atexit.register(self._stop)

    def demangle(self, symbol: str) -> str | None:
        with self._lock:
            if self._failures >= _MOST_FAILURES:
                return None
            answer = b""
            try:
                with suppress(OSError):
                    answer = self._ask(symbol)
            finally:
                # Also after an interrupt, or the next name would get this one's answer.
                if not answer:
                    self._failures += 1
                    self._stop()
            return bytes.fromhex(answer.decode()).decode()

    def _ask(self, symbol: str) -> bytes:
        self._process = process = self._process or subprocess.Popen(
            # -P keeps it from importing files of the working folder.
            [sys.executable, "-P", "-X", "utf8", "-c", _HELPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert process.stdin
        assert process.stdout
        process.stdin.write(f"{symbol}\n".encode())
        process.stdin.flush()
        return process.stdout.readline()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


_helper = _Helper()


def demangled(symbol: str) -> str | None:
    """None or empty unless it is a mangled C++ or Rust name of a sane size."""
    if not symbol.startswith(("_Z", "_R")) or not symbol.isprintable():
        return None
    if not _is_harmless(symbol):
        return _helper.demangle(symbol)
    try:
        return pycxxfilt.demangle(symbol)
    except ValueError:
        return None


def _is_harmless(symbol: str) -> bool:
    return (
        len(symbol) <= _HARMLESS_LENGTH
        and len(_REFERENCE.findall(symbol)) <= _HARMLESS_REFERENCES
        and len(_EXPANSION.findall(symbol)) <= _HARMLESS_EXPANSIONS
    )
