"""Function names as programmers write them."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from whystall.symbols.demangler import demangled

UNKNOWN, UNNAMED_KERNEL = "[unknown]", "(unnamed kernel)"
_ANONYMOUS = re.compile(r"(\(anonymous namespace\)|<?unnamed>|_GLOBAL__N_\w{1,500}|_INTERNAL_\w{1,500})::")
_MATH_ROUTINE = re.compile(
    r"__cuda_sm\w{1,500}_(div|rem|rcp|r?sqrt|dblrcp|dsqrt|drsqrt)|__internal_(trig|accurate)"
)
_INNERMOST_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]")
_DEEPEST_BRACKETS = 100
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}( \(\.[\w.]+\))?$")
_RUST_SIGNS = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}
_RUST_ESCAPE = re.compile(rf"\$({'|'.join(_RUST_SIGNS)}|u[0-9a-f]{{2,3}})\$")


@lru_cache(maxsize=1 << 16)
def demangle(symbol: str) -> str:
    """The symbol unchanged, unless it is a mangled C++ or Rust name."""
    # nvcc puts a file's static functions in a namespace of its own making. Numba's ABI tags fill a line.
    return _plain_rust(re.sub(r"_INTERNAL_\w{1,500}::|\[abi:\w+\]", "", demangled(symbol) or symbol))


def _plain_rust(name: str) -> str:
    """Rust's legacy names are C++ names that end in a hash, with escapes for what C++ does not allow."""
    path, is_rust = _RUST_HASH.subn("", name)
    if not is_rust:
        return name
    path = re.sub(r"(^|::)_\$", r"\1$", path).replace("..", "::")
    return _RUST_ESCAPE.sub(lambda found: _RUST_SIGNS.get(found[1]) or chr(int(found[1][1:], 16)), path)


@lru_cache(maxsize=1 << 16)
def short_name(name: str) -> str:
    """A demangled name without its return type, template arguments and parameters."""
    # In Go's `http.(*conn).serve`, the brackets hold the method's type.
    if (".(*" in name and " " not in name) or name.startswith(UNKNOWN):
        return name
    short = _ANONYMOUS.sub("", name)
    for _ in range(_DEEPEST_BRACKETS):
        short, removed = _INNERMOST_BRACKETS.subn("", short)
        if not removed:
            break
    words = short.removesuffix(" const").split()
    return words[-1] if words and short != name else name


def file_name(path: str) -> str:
    """The path may be from another kind of system."""
    return re.split(r"[/\\]", path)[-1]


def unknown_in(module: str) -> str:
    """The name of code that has no symbol."""
    return f"{UNKNOWN} in {file_name(module)}" if module else UNKNOWN


@lru_cache(maxsize=1 << 16)
def is_math_routine(text: str) -> bool:
    """Whether it names one of the routines that nvcc calls for a division, a root, a power or a sine."""
    return bool(_MATH_ROUTINE.search(text))


def distinct_short_names(names: Sequence[str]) -> list[str]:
    """Short names, but with template arguments and parameters where only those tell names apart."""
    short = {name: short_name(name) for name in names}
    uses = Counter(short.values())
    return [short[name] if uses[short[name]] == 1 else name.removeprefix("void ") for name in names]
