"""Asks NVIDIA's assembler what PTX does not show: registers, spills, and what became of each line."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from whystall.sim import cache
from whystall.sim.architectures import OLDEST_TARGET
from whystall.sim.tools import run_tool
from whystall.symbols.elf import CubinError, Elf
from whystall.symbols.line_table import read_line_table
from whystall.symbols.ptx import Module
from whystall.symbols.toolkit import find_program

_TARGET = re.compile(r"^([ \t]*+\.target\s+sm_)(\d+[af]?)", re.MULTILINE)
_REGISTER_LIMIT = re.compile(r"^// ptxas (-maxrregcount=\d{1,4})$", re.MULTILINE)
_TAIL = 200
_INSTRUCTION_BYTES = 16
_LINES = "\nPTX lines: "
"""In the cache, this follows what ptxas printed."""
DEVICE_RUNTIME = "__cudaCDP2"
"""The names of the runtime's functions start with this in place of "cuda", where a kernel calls them."""
_FRAME = r"\s+(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads"


class Assembled(NamedTuple):
    registers: int
    spill_stores: int
    """Like `spill_loads`, the bytes that the kernel's spill instructions move, as `ptxas -v` prints them."""
    spill_loads: int
    barriers: int | None = None
    """The barriers that a block uses, or None if ptxas is too old to print them."""
    lines: Sequence[int] = ()
    """For each machine instruction in order, the line of PTX that it came from. It is empty if not known."""
    frame_bytes: int = 0
    """The kernel's own arrays and spilled values take this much of a thread's stack."""


def with_register_limit(ptx_text: str, registers: int) -> str:
    """Append -maxrregcount to PTX as a comment, which `assembled` reads. PTX has no directive for it."""
    return f"{ptx_text}\n// ptxas -maxrregcount={registers}\n"


def assembled(
    module: Module, kernel: str, gpu_architecture: int, command: Sequence[str] = ()
) -> Assembled | None:
    """Assemble a kernel for the GPU, or for the PTX's target if that is newer.

    `command` is the ptxas of a compiler that has its own, with its options.
    Return None if ptxas is not installed, or refuses the code.
    """
    if (ptxas := command[0] if command else find_program("ptxas")) is None:
        return None
    ptx_text = module.text
    architecture = str(max(gpu_architecture, module.target, OLDEST_TARGET))
    if (stated := _TARGET.search(ptx_text)) and not stated[2].isdigit():
        architecture = stated[2]
    if module.units or DEVICE_RUNTIME in ptx_text:
        return _linked(ptxas, module, kernel, architecture)
    options = [
        "-v",
        f"-arch=sm_{architecture}",
        f"--entry={kernel}",
        *([] if module.is_debug_build else ["-lineinfo"]),
        *command[1:],
        *_REGISTER_LIMIT.findall(ptx_text[-_TAIL:]),
    ]
    key = cache.key_of(cache.identity(ptxas), options, module.digest)
    if (output := cache.read(key)) is None:
        # nvcc does not check inline assembly against the target, so the PTX may understate what it needs.
        retargeted = _TARGET.sub(rf"\g<1>{architecture}", ptx_text, count=1)
        printed = _assemble([ptxas, *options], ptx_text) or _assemble([ptxas, *options], retargeted)
        if not printed:
            return None
        output = printed.encode()
        cache.write(key, output)
    return _reported(output.decode(), kernel)


def _reported(output: str, kernel: str) -> Assembled | None:
    own = re.escape(f"Function properties for {kernel}") + _FRAME + r".*?Used (\d+) registers"
    own += r"(?:, used (\d+) barriers)?"
    if (found := re.search(own, output, re.DOTALL)) is None:
        return None
    frame, stores, loads, registers = map(int, found.groups()[:4])
    lines = tuple(map(int, output.partition(_LINES)[2].split()))
    return Assembled(registers, stores, loads, int(found[5]) if found[5] else None, lines, frame)


def _linked(ptxas: str, module: Module, kernel: str, architecture: str) -> Assembled | None:
    """Assemble separate units. A kernel's registers cover its callees', so only nvlink knows them."""
    key = cache.key_of("linked", cache.identity(ptxas), architecture, module.digest)
    if (kept := cache.read(key)) is None:
        kept = _assemble_and_link(ptxas, module.units or [module], architecture).encode()
        cache.write(key, kept)
    output = kept.decode()
    found = _reported(output, kernel)
    linked = re.search(
        re.escape(f"Function properties for '{kernel}':") + r"\n.*? used (\d+) registers", output
    )
    return found._replace(registers=int(linked[1])) if found and linked else found


def _assemble_and_link(ptxas: str, units: Sequence[Module], architecture: str) -> str:
    with tempfile.TemporaryDirectory(prefix="whystall-") as folder:
        scratch, options, outputs = Path(folder), ["-v", f"-arch=sm_{architecture}"], []
        cubins = [scratch / f"unit{number}.cubin" for number in range(len(units))]
        for unit, cubin in zip(units, cubins, strict=True):
            source = cubin.with_suffix(".ptx")
            source.write_text(unit.text, encoding="utf-8", errors="replace")
            limit = _REGISTER_LIMIT.findall(unit.text)
            outputs.append(run_tool([ptxas, "-c", *options, *limit, source, "-o", cubin], scratch).output)
        if nvlink := find_program("nvlink"):
            toolkit = Path(nvlink).resolve().parents[1]
            libraries = [f"-L{toolkit / 'lib'}", f"-L{toolkit / 'lib64'}", "-lcudadevrt"]
            outputs.append(
                run_tool([nvlink, *options, *cubins, *libraries, "-o", scratch / "linked"], scratch).output
            )
    return "\n".join(outputs)


def _assemble(command: list[str], ptx_text: str) -> str | None:
    with tempfile.TemporaryDirectory(prefix="whystall-") as scratch:
        source, cubin = Path(scratch, "module.ptx"), Path(scratch, "module.cubin")
        source.write_text(ptx_text, encoding="utf-8", errors="replace")
        outcome = run_tool([*command, source, "-o", cubin], Path(scratch))
        if not outcome.succeeded:
            return None
        return outcome.output + _LINES + " ".join(map(str, _ptx_lines(cubin)))


def _ptx_lines(cubin: Path) -> list[int]:
    """Read the line of PTX behind each instruction. This is debugging information, and nothing is decoded."""
    try:
        elf = Elf(cubin.read_bytes())
        table = read_line_table(elf.section_named(".nv_debug_line_sass"), elf.name_bytes, is_of_ptx=True)
    except (CubinError, OSError):
        return []
    lines = []
    for sequence in table.sequences:
        ends = [*(row.address for row in sequence.rows), sequence.end_address][1:]
        for row, end in zip(sequence.rows, ends, strict=True):
            lines += [row.line] * ((end - row.address) // _INSTRUCTION_BYTES)
    return lines
