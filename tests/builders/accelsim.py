"""Writes Accel-Sim traces. A block is a list of warps, and a warp a list of rows:

write_trace(path, [[[Row("LDG.E R2 = R4", addresses=range(0, 128, 4)), Row("EXIT")]]])
"""

import lzma
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

FULL = 0xFFFFFFFF
GLOBAL_BASE, SHARED_BASE, LOCAL_BASE = 0x7F0000000000, 0x7F0100000000, 0x7F00FE000000


class Row(NamedTuple):
    code: str
    """`OPCODE RESULT = SOURCES`, or `OPCODE SOURCES`."""
    mask: int = FULL
    addresses: Sequence[int] | None = None
    """Of the active lanes."""
    pc: int | None = None
    """By default 16 times its position in its warp."""
    line: int = 0


def trace_text(
    blocks,
    name="_Z6kernelPf",
    version=5,
    sm=80,
    lines=False,
    compress=True,
    shared=0,
    registers=16,
    grid=None,
):
    header = {
        "kernel name": name,
        "kernel id": 1,
        "grid dim": f"({grid or len(blocks)},1,1)",
        "block dim": f"({32 * len(blocks[0])},1,1)",
        "shmem": shared,
        "nregs": registers,
        "binary version": sm,
        "cuda stream id": 0,
        "shmem base_addr": f"{SHARED_BASE:#018x}",
        "local mem base_addr": f"{LOCAL_BASE:#018x}",
        "nvbit version": "1.7",
        "accelsim tracer version": version,
    } | ({"enable lineinfo": int(lines)} if version >= 4 else {})
    text = [f"-{key} = {value}" for key, value in header.items()] + ["", "#traces format = PC mask ...", ""]
    for number, warps in enumerate(blocks):
        text += ["#BEGIN_TB", "", f"thread block = {number},0,0", ""]
        for warp, rows in enumerate(warps):
            text += [f"warp = {warp}", f"insts = {len(rows)}"]
            for position, row in enumerate(rows):
                fields = [*[row.line] * lines, *_fields(row, position, compress), *[0] * (version >= 5), ""]
                text.append(" ".join(map(str, fields)))
            text.append("")
        text += ["#END_TB", ""]
    return "\n".join(text)


def write_trace(path, blocks, **header):
    data = trace_text(blocks, **header).encode()
    path.write_bytes(lzma.compress(data) if path.suffix == ".xz" else data)
    return path


def write_list(folder, names):
    path = folder / "kernelslist.g"
    path.write_text("\n".join([f"MemcpyHtoD,{GLOBAL_BASE:#018x},4096", *names, ""]))
    return path


def _fields(row, position, compress):
    opcode, _, operands = row.code.partition(" ")
    results, _, sources = (part.split() for part in operands.rpartition("="))
    pc = 16 * position if row.pc is None else row.pc
    fields = [f"{pc:04x}", f"{row.mask:08x}", len(results), *results, opcode, len(sources), *sources]
    if row.addresses is None:
        return [*fields, 0]
    addresses = list(row.addresses)
    assert len(addresses) == row.mask.bit_count()
    if not compress:
        return [*fields, 4, 0, *(f"{address:#018x}" for address in addresses)]
    if not addresses:
        return [*fields, 4, 1, "0x0", 0]
    steps = [after - before for before, after in pairwise(addresses)]
    if len(set(steps)) == 1 and "0" not in f"{row.mask:b}".strip("0"):
        return [*fields, 4, 1, hex(addresses[0]), steps[0]]
    return [*fields, 4, 2, hex(addresses[0]), *steps]
