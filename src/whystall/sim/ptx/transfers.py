"""Steps for loads, stores and copies."""

from collections.abc import Iterable

import numpy as np

from whystall.sim.ptx.addressing import Located, Target
from whystall.sim.ptx.arithmetic import by_warp, flat
from whystall.sim.ptx.batch import Activation, Step
from whystall.sim.ptx.computation import DTYPES, UnsupportedError, Values
from whystall.sim.ptx.opcodes import fragments
from whystall.sim.ptx.operands import Operands
from whystall.sim.stream import Access, Lanes, Space
from whystall.symbols.ptx import Instruction, flattened


def element_type(instruction: Instruction) -> str:
    kind = next((modifier for modifier in reversed(instruction.modifiers) if modifier in DTYPES), None)
    if kind is None or "async" in instruction.modifiers:
        raise UnsupportedError
    return kind


def vector_bytes(element: int, count: int) -> int:
    if count not in (1, 2, 4, 8) or element * count > 32:
        raise UnsupportedError("its operands are not understood")
    return element * count


def load(instruction: Instruction, operands: Operands) -> Step:
    dtype, target = DTYPES[element_type(instruction)], Target(instruction, instruction.operands[1], operands)
    writers = [operands.writer(result) for result in flattened(instruction.operands[:1])]
    size = vector_bytes(dtype.itemsize, len(writers))

    def step(call: Activation, lanes: Lanes) -> None:
        loaded = _gather(target.locate(call, lanes, Access.LOAD, size), dtype, len(writers))
        for write, values in zip(writers, loaded, strict=True):
            write(call, lanes, values)

    def constant(call: Activation, lanes: Lanes) -> None:
        """A value that all threads share stays a single one, and so does what is computed from it."""
        address, heap = target.address(call), call.batch.spaces.heap
        found = heap.allocation_at(start := int(address[0]))
        if len(address) > 1 or start % size or not found or start + size > found.stop:
            return step(call, lanes)
        loaded = heap.view(start, size).copy().view(dtype).reshape(-1, 1)
        for write, values in zip(writers, loaded, strict=True):
            write(call, lanes, values)
        return None

    return constant if target.space is Space.CONSTANT else step


def store(instruction: Instruction, operands: Operands) -> Step:
    kind, target = element_type(instruction), Target(instruction, instruction.operands[0], operands)
    readers = [operands.reader(source, kind) for source in flattened(instruction.operands[1:2])]
    size = vector_bytes(DTYPES[kind].itemsize, len(readers))

    def step(call: Activation, lanes: Lanes) -> None:
        _scatter(target.locate(call, lanes, Access.STORE, size), [read(call) for read in readers])

    return step


def copy(instruction: Instruction, operands: Operands) -> Step:
    """cp.async. The copy is made at once, so there is nothing to wait for."""
    modifiers = instruction.modifiers
    if modifiers[0] != "async" or "bulk" in modifiers or "mbarrier" in modifiers:
        raise UnsupportedError
    if modifiers[1] in ("commit_group", "wait_group", "wait_all"):
        return lambda *_: None
    to, source, size, *rest = instruction.operands
    if not isinstance(size, int) or size not in (4, 8, 16):
        raise UnsupportedError("its size is not 4, 8 or 16")
    shared = Target(instruction, to, operands, Space.SHARED)
    origin = Target(instruction, source, operands, Space.GLOBAL)
    limit = rest[0] if len(rest) > ("L2::cache_hint" in modifiers) else size
    is_switch = isinstance(limit, str) and operands.registers.get(limit) == 0
    read_limit = operands.reader(limit, "pred" if is_switch else "u32")

    def step(call: Activation, lanes: Lanes) -> None:
        wanted = np.where(read_limit(call), 0, size) if is_switch else read_limit(call)
        reading, is_whole = lanes.where(wanted > 0), bool((wanted == size).all())
        located = origin.locate(call, reading, Access.LOAD, size, extent=size if is_whole else 1)
        words = _gather(located, DTYPES["u32"], size // 4)
        for n in range(0 if is_whole else len(words)):
            kept_bits = 8 * np.clip(wanted.astype(np.int64) - 4 * n, 0, 4)
            words[n] = words[n] & ((1 << kept_bits) - 1).astype(np.uint32)
        _scatter(shared.locate(call, lanes, Access.STORE, size), words)

    return step


def move_matrix(instruction: Instruction, operands: Operands) -> Step:
    """ldmatrix, stmatrix, wmma.load and wmma.store."""
    layout, is_store = fragments(instruction), instruction.name.startswith(("stmatrix", "wmma.store"))
    first, second, *rest = instruction.operands
    address, registers = (first, second) if is_store else (second, first)
    target = Target(instruction, address, operands)
    stride = operands.reader(rest[0], "u64") if rest else None
    held = list(flattened([registers]))
    readers = [operands.reader(each, layout.register_type) for each in held] if is_store else []
    writers = [] if is_store else [operands.writer(each) for each in held]
    word = np.dtype(f"u{min(layout.size, 8)}")

    def accesses(call: Activation, lanes: Lanes) -> list[Iterable[Located]]:
        given = by_warp(target.address(call), lanes), by_warp(stride(call), lanes) if stride else None
        making = Lanes(lanes.bits & np.uint32((1 << layout.lanes) - 1))
        access = Access.STORE if is_store else Access.LOAD
        return [
            target.locate(call, making, access, layout.size, flat(each, lanes))
            for each in layout.addresses(*given)
        ]

    def load_step(call: Activation, lanes: Lanes) -> None:
        loaded = [
            np.stack(_gather(each, word, layout.size // word.itemsize), 1) for each in accesses(call, lanes)
        ]
        values = layout.convert(
            [each.view(np.uint8).reshape(len(lanes.bits), -1, layout.size) for each in loaded]
        )
        for write, each in zip(writers, values, strict=True):
            write(call, lanes, flat(each, lanes))

    def store_step(call: Activation, lanes: Lanes) -> None:
        data = layout.convert([by_warp(read(call), lanes) for read in readers])
        for located, each in zip(accesses(call, lanes), data, strict=True):
            _scatter(located, list(np.ascontiguousarray(each).reshape(-1, layout.size).view(word).T))

    return store_step if is_store else load_step


def _gather(places: Iterable[Located], dtype: np.dtype[np.generic], count: int) -> list[Values]:
    found: list[Values] = []
    for located in places:
        memory, indices = located.indices(dtype)
        loaded = [memory[n:].take(indices) for n in range(count)]
        if found:
            loaded = [np.where(located.lanes.mask, *pair) for pair in zip(loaded, found, strict=True)]
        found = loaded
    return found


def _scatter(places: Iterable[Located], elements: list[Values]) -> None:
    for located in places:
        memory, indices = located.indices(elements[0].dtype)
        for n, values in enumerate(elements):
            memory[n:][indices] = values
