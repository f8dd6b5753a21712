"""Parses the `-key = value` lines that open a trace."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from whystall.errors import InputError
from whystall.hardware.gpu import MAX_BLOCK_THREADS
from whystall.sim.launch import Dimensions, Launch
from whystall.symbols.names import demangle

_OLDEST_VERSION = 3
_MAX_BLOCKS = 1 << 40
_MAX_VALUES = {"shmem": 1 << 24, "nregs": 1 << 10, "binary version": 1 << 12}
_POST_PROCESS = "post-traces-processing FOLDER/kernelslist"


class Header(NamedTuple):
    launch: Launch
    binary_version: int
    has_lines: bool
    shared_base: int
    local_base: int
    """Like `shared_base`, the generic address at which the space starts, or 0 if the trace does not say."""
    length: int
    """The number of lines in the header."""


def read_header(name: str, lines: Iterable[bytes]) -> Header:
    fields: dict[str, str] = {}
    length, line = 0, ""
    for raw in lines:
        line = raw.decode().strip()
        if line == "#BEGIN_TB" or line[:1] not in "-#":
            break
        key, _, value = line.partition("=")
        fields[key.strip("- ")] = value.strip()
        length += 1
    if "kernel name" not in fields:
        raise InputError(name, "this is not an Accel-Sim trace: it does not start with `-kernel name`")
    _require_grouped_text(name, line, length + 1)
    try:
        return _header(name, fields, length)
    except KeyError as error:
        raise InputError(name, f"the header is damaged: it has no `-{error.args[0]}`") from None
    except ValueError as error:
        raise InputError(name, f"the header is damaged ({error!s:.200})") from None


def _require_grouped_text(name: str, after_header: str, number: int) -> None:
    if after_header.startswith("\0"):
        raise InputError(
            name, f"this is a .tracez container, which is not read. Write text with `{_POST_PROCESS} --text`"
        )
    if re.match(r"(\d+ ){4}", after_header):
        raise InputError(
            name,
            f"this is a raw trace, whose rows are not grouped by block. Run Accel-Sim's `{_POST_PROCESS}`"
            " (with `--text` from Accel-Sim 2.0 on), and pass the kernelslist.g that it writes",
        )
    if after_header[:1] in "-#" and after_header != "#BEGIN_TB":
        raise InputError(f"{name}:{number - 1}", "the trace is truncated or empty: it has no block")
    if after_header != "#BEGIN_TB":
        raise InputError(f"{name}:{number}", f"expected #BEGIN_TB, found {after_header[:60]!r}")


def _header(name: str, fields: dict[str, str], length: int) -> Header:
    version = fields.get("accelsim tracer version", "1")
    if float(version) < _OLDEST_VERSION:
        raise InputError(
            name, f"tracer version {version} is too old: record it again with {_OLDEST_VERSION} or later"
        )
    launch = Launch(
        demangle(fields["kernel name"]),
        _dimensions(fields["grid dim"]),
        _dimensions(fields["block dim"]),
        _number(fields, "shmem"),
        _number(fields, "nregs"),
    )
    if launch.block_threads > MAX_BLOCK_THREADS:
        raise ValueError(f"no block has {launch.block_threads} threads")
    if launch.blocks > _MAX_BLOCKS:
        raise ValueError(f"the grid is past the limit of {_MAX_BLOCKS:,} blocks")
    return Header(
        launch,
        _number(fields, "binary version"),
        fields.get("enable lineinfo", "0") != "0",
        _address(fields, "shmem base_addr"),
        _address(fields, "local mem base_addr"),
        length,
    )


def _number(fields: dict[str, str], key: str) -> int:
    if not 0 <= (number := int(fields[key])) <= _MAX_VALUES[key]:
        raise ValueError(f"`-{key}` is not between 0 and the limit of {_MAX_VALUES[key]:,}")
    return number


def _address(fields: dict[str, str], key: str) -> int:
    """Parse a base address. Return 0 if it is missing or impossible."""
    address = int(fields.get(key, "0"), 16)
    return address if 0 < address < 1 << 62 else 0


def _dimensions(text: str) -> Dimensions:
    found = re.fullmatch(r"\(([1-9]\d{0,19}), ?([1-9]\d{0,19}), ?([1-9]\d{0,19})\)", text)
    if not found:
        raise ValueError(f"{text[:60]!r} is not three dimensions")
    return int(found[1]), int(found[2]), int(found[3])
