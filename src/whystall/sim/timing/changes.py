"""Changes a workload as a fix would change the kernel. hardware/change.py lists what a rule may ask for."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whystall.hardware.change import Change
from whystall.hardware.gpu import Gpu
from whystall.profile.arrays import Floats, Ints, Mask, ranges, ranges_with_owners
from whystall.sim.launch import MAX_REGISTERS, WARP, ceil_div
from whystall.sim.native.structs import Table, table
from whystall.sim.observer.log import IDEAL_BITS, TURN_BITS, Contention, Line
from whystall.sim.observer.sample import scrambled
from whystall.sim.timing.behaviour import GLOBAL_QUEUE, Kind, MachineInstruction, behaviour, pipe_cycles
from whystall.sim.timing.draft import Draft, copies_of, with_blocks
from whystall.sim.timing.workload import Workload

# An access that is this near to its ideal is left as it is.
_GOOD_COALESCING = 0.85
# Lines that a change makes up lie here, beyond any allocation.
_NEW_LINES = 1 << 44
# Lanes of a private copy still meet in some banks, or need a few shuffles first.
_PASSES_OF_A_PRIVATE_ATOMIC = 4
_BLOCKS_JOINED = 4
# Given room, ptxas also keeps about this many values that it had recomputed before it spilled any.
_RECOMPUTED_WORDS = 8
# Five shuffles and their additions take about as long as this many other instructions.
_STEPS_OF_A_JOIN = 32
# In cycles, this is about what two more stages of a pipeline give.
_COPY_LEAD = 2000


class GridCounts(NamedTuple):
    """The whole grid's counts for each operation."""

    sectors: Floats
    ideal_sectors: Floats
    wavefronts: Floats
    ideal_wavefronts: Floats
    dram_read_sectors: Floats
    dram_write_sectors: Floats
    is_store: Mask
    is_routine: Mask


def changed(gpu: Gpu, work: Workload, change: Change, counts: GridCounts) -> Workload:
    draft = Draft(work, counts.is_routine)
    if change.ideal_sectors:
        _coalesce(draft, counts)
    if change.ideal_wavefronts:
        _remove_conflicts(draft, counts)
    if change.private_atomics:
        _make_atomics_private(draft, gpu)
    if change.full_lanes:
        _pack_lanes(draft)
    if change.shuffles:
        _finish_with_shuffles(draft)
    if change.full_lanes or change.shuffles:
        _share_serial_loops(draft)
    if change.keeps.get("local_memory") == 0 and work.launch.spilled_words:
        _hold_spills_in_registers(draft, gpu)
    _thin_out(draft, change)
    _change_instructions(draft, change, gpu)
    draft.totals = draft.totals._replace(dram_read_sectors=change.dram_reads * draft.totals.dram_read_sectors)
    if change.elements > 1:
        _give_threads_more_elements(draft, change.elements, gpu)
    fixed = replace(draft.workload(), copy_lead=_COPY_LEAD if change.early_copies else 0)
    return _resized(gpu, fixed, change, is_smaller=draft.launch != work.launch)


def _resized(gpu: Gpu, work: Workload, change: Change, *, is_smaller: bool) -> Workload:
    """Give the sample the number of blocks that the changed launch needs."""
    launch, resident = work.launch, min(work.limits.values())
    wanted = work.sampled_blocks
    if change.resident_warps > 1 or change.extra_blocks:
        # More warps may come as larger blocks, so the number of slots for blocks is no limit.
        more = min(change.resident_warps * resident + change.extra_blocks, work.limits["warps"])
        joined = _BLOCKS_JOINED if resident == work.limits["slots"] else 1
        wanted = ceil_div(wanted * more, resident)
        work = replace(work, limits=dict.fromkeys(work.limits, more), blocks_joined=joined)
    on_one_sm = ceil_div(launch.blocks, gpu.sm_count)
    return with_blocks(work, min(wanted, on_one_sm)) if is_smaller or wanted > work.sampled_blocks else work


# ---- Accesses


def _coalesce(draft: Draft, counts: GridCounts) -> None:
    """Let each wasteful access touch only the sectors that it needs.

    The words that those accesses use are packed together, and the accesses are laid over them in the order of
    their addresses. So data that was used again is still used again, and no unused byte is fetched.
    """
    needed = counts.ideal_sectors / np.maximum(counts.sectors, 1)
    is_wasteful = (counts.sectors > 0) & (needed < _GOOD_COALESCING)
    is_wasteful[draft.original.code.operation_of[draft.group("atomic")]] = False
    is_global = draft.accesses["count"] > 0
    for number, is_store in enumerate((False, True)):
        chosen = is_global & (is_wasteful & (counts.is_store == is_store))[draft.accesses["operation"]]
        if chosen.any():
            _pack_accesses(draft, chosen, needed, _NEW_LINES + (number << 30))

    def left_of(traffic: Floats, needing: Mask) -> float:
        # The first load of a structure bears the misses of all its fields, so only sums can be compared.
        needs = counts.ideal_sectors[is_wasteful & needing].sum()
        return float(traffic[~is_wasteful].sum() + min(traffic[is_wasteful & needing].sum(), needs))

    draft.totals = draft.totals._replace(
        dram_read_sectors=left_of(counts.dram_read_sectors, ~counts.is_store),
        dram_write_sectors=left_of(counts.dram_write_sectors, counts.is_store),
    )


def _pack_accesses(draft: Draft, chosen: Mask, needed: Floats, first_number: int) -> None:
    owners, lines = draft.lines_of(chosen)
    touched = np.bincount(owners, np.count_nonzero(_bytes_of(lines["words"]), axis=1))
    sectors = np.maximum(np.rint(touched * needed[draft.accesses["operation"][chosen]]), 1).astype(np.int64)
    firsts = lines[np.searchsorted(owners, np.arange(len(sectors)))]
    by_address = np.lexsort((firsts["words"], firsts["number"]))
    useful = min(_distinct_words(lines) / 8, float(sectors.sum()))
    positions = np.empty(len(sectors))
    positions[by_address] = (np.cumsum(sectors[by_address]) - sectors[by_address]) * useful / sectors.sum()
    # An access starts on a multiple of its own size, and one of over two sectors on a new line.
    units = np.where(sectors > 2, (sectors + 3) & ~3, sectors)
    starts = (positions // sectors).astype(np.int64) * units
    line_counts = (starts + sectors + 3) // 4 - starts // 4
    access, numbers = ranges_with_owners(starts // 4, line_counts)
    low, high = (np.clip(edge[access] - 4 * numbers, 0, 4) for edge in (starts, starts + sectors))
    packed = table(Line, len(numbers))
    packed["number"], packed["words"] = first_number + numbers, (1 << 8 * high) - (1 << 8 * low)
    packed["access"] = firsts["access"][access]
    miss_rate = np.bitwise_count(lines["missed"]).sum() / max(useful, 1)
    packed["missed"] = ((1 << high) - (1 << low)) * (scrambled(numbers) < miss_rate)
    draft.set_lines(chosen, line_counts, packed)
    draft.accesses["amount"][chosen] = line_counts


def _bytes_of(words: Table) -> Table:
    return np.ascontiguousarray(words).view(np.uint8).reshape(-1, 4)


def _distinct_words(lines: Table) -> int:
    order = np.argsort(lines["number"])
    starts = np.flatnonzero(np.diff(lines["number"][order], prepend=-1))
    return int(np.bitwise_count(np.bitwise_or.reduceat(lines["words"][order], starts)).sum())


def _remove_conflicts(draft: Draft, counts: GridCounts) -> None:
    accesses = draft.accesses
    chosen = (accesses["count"] == 0) & (counts.wavefronts > counts.ideal_wavefronts)[accesses["operation"]]
    needed = (counts.ideal_wavefronts / np.maximum(counts.wavefronts, 1))[accesses["operation"][chosen]]
    amounts = accesses["amount"][chosen]
    wavefronts, turns = (
        np.ceil(each * needed - 0.49) for each in (amounts & (1 << TURN_BITS) - 1, amounts >> TURN_BITS)
    )
    # A load that ptxas merges has an ideal of its own, and its conflicts may be gone already.
    is_atomic = draft.accesses_of(draft.group("shared_atomic"))[chosen]
    turns = np.where(is_atomic, turns, (amounts >> IDEAL_BITS) + (amounts >> TURN_BITS > 0))
    accesses["amount"][chosen] = np.maximum(wavefronts, 1) + turns * (1 << TURN_BITS)


def _make_atomics_private(draft: Draft, gpu: Gpu) -> None:
    """Send global atomics to shared memory. Adding each copy to the result is left out."""
    atomics = draft.group("atomic")
    chosen = draft.accesses_of(atomics)
    _become(draft, atomics, "ATOMS", gpu)
    draft.accesses["amount"][chosen] = _PASSES_OF_A_PRIVATE_ATOMIC
    draft.table["turn"][atomics] = 0
    draft.accesses["count"][chosen] = 0
    draft.totals = draft.totals._replace(contention=Contention(0, 0))


# ---- Instructions


def _thin_out(draft: Draft, change: Change) -> None:
    """Drop all but a part of some groups' entries, evenly. A warp keeps its first, or its last store."""
    for name, part in change.keeps.items():
        entries = np.flatnonzero(draft.group(name)[draft.instruction] & ~draft.is_dropped)
        warps = draft.warp[entries]
        if name == "global_store":
            rank = np.searchsorted(warps, warps, "right") - 1 - np.arange(len(entries))
        else:
            rank = np.arange(len(entries)) - np.searchsorted(warps, warps)
        draft.is_dropped[entries] = np.ceil((rank + 1) * part) == np.ceil(rank * part)


def _hold_spills_in_registers(draft: Draft, gpu: Gpu) -> None:
    """More registers leave room for fewer blocks, though never for none."""
    launch = draft.launch
    registers = min(launch.registers + launch.spilled_words + _RECOMPUTED_WORDS, MAX_REGISTERS)
    fitting = gpu.resident_blocks(launch.block_threads, registers, 0)["registers"]
    draft.launch = launch._replace(registers=registers)
    draft.limits["registers"] = min(draft.limits["registers"], max(fitting, 1))


def _change_instructions(draft: Draft, change: Change, gpu: Gpu) -> None:
    for name, opcode in change.becomes.items():
        _become(draft, draft.group(name), opcode, gpu)
    for name, part in change.waits.items():
        chosen = draft.group(name)
        if name == "global_load" and not part:
            draft.table["end"][chosen] = draft.table["first_write"][chosen]
        elif name == "global_load":
            draft.latency_factor *= part
        else:
            draft.table["latency"][chosen] = np.ceil(draft.table["latency"][chosen] * part)


def _become(draft: Draft, chosen: Mask, opcode: str, gpu: Gpu) -> None:
    how = behaviour(opcode, gpu)
    cycles = pipe_cycles(MachineInstruction(opcode, 0), how, gpu)
    fields = {"cycles": cycles, "latency": how.latency, "gap": how.gap, "pipe": how.pipe}
    for name, value in (fields | {"queue": how.queue or how.pipe}).items():
        draft.table[name][chosen] = value


# ---- Lanes and threads


def _pack_lanes(draft: Draft) -> None:
    """Where several warps of a block run an operation with few lanes, let as few as need be run it.

    Global accesses stay, since their traffic would.
    """
    work = draft.original
    operation, operations = work.code.operation_of[draft.instruction], len(work.code.operations)
    issued = np.bincount(operation, minlength=operations)
    fill = np.bincount(operation, draft.lanes, operations) / np.maximum(WARP * issued, 1)
    runs = np.zeros((len(work.paths), operations), bool)
    runs[draft.warp, operation] = True
    rank = runs.reshape(-1, work.launch.block_warps, operations).cumsum(axis=1, dtype=np.uint8)
    is_spare = (rank > np.maximum(np.ceil(rank[:, -1:] * fill), 1)).reshape(-1, operations)
    code = draft.table
    can_go = (
        (code["queue"] != GLOBAL_QUEUE) & (code["kind"] != Kind.BARRIER) & ~code["is_branch"].astype(bool)
    )
    draft.is_dropped |= is_spare[draft.warp, operation] & can_go[draft.instruction]


def _barriers_passed(draft: Draft) -> Ints:
    """For each entry, count the barriers that its warp has passed before it."""
    is_barrier = draft.table["kind"][draft.instruction] == Kind.BARRIER
    before = np.cumsum(is_barrier) - is_barrier
    return np.asarray(before - before[np.searchsorted(draft.warp, draft.warp)])


def _threads_at_work(draft: Draft) -> tuple[Floats, Mask]:
    """For each entry, count the threads of its block that access memory between the barriers around it.

    Also tell whether its own warp has any of them.
    """
    work, kinds = draft.original, draft.table["kind"][draft.instruction]
    phase = _barriers_passed(draft)
    lanes = np.zeros((len(work.paths), int(phase.max()) + 1), np.int64)
    accessing = np.flatnonzero(kinds >= Kind.LOAD)
    np.maximum.at(lanes, (draft.warp[accessing], phase[accessing]), draft.lanes[accessing])
    by_block = lanes.reshape(-1, work.launch.block_warps, lanes.shape[1]).sum(axis=1)
    return by_block[draft.warp // work.launch.block_warps, phase], lanes[draft.warp, phase] > 0


def _finish_with_shuffles(draft: Draft) -> None:
    """Where one warp's worth of threads works between two barriers, the other warps and the barriers go."""
    threads, is_working = _threads_at_work(draft)
    is_barrier = draft.table["kind"][draft.instruction] == Kind.BARRIER
    # A first step in which one thread fetches something for all is no part of a reduction.
    is_late = (threads <= WARP) & (_barriers_passed(draft) > 0)
    is_overhead = draft.group("integer") | draft.table["is_branch"].astype(bool)
    draft.is_dropped |= is_late & (is_barrier | ~is_working | is_overhead[draft.instruction])


def _share_serial_loops(draft: Draft) -> None:
    """Where one thread works through what its block has prepared, its warp's lanes share that work."""
    (threads, _), phase = _threads_at_work(draft), _barriers_passed(draft)
    is_barrier = draft.table["kind"][draft.instruction] == Kind.BARRIER
    serial = np.flatnonzero((threads == 1) & (phase > 0) & ~is_barrier & ~draft.is_dropped)
    stretch = draft.warp[serial] * (phase.max() + 1) + phase[serial]
    position = np.arange(len(serial)) - np.searchsorted(stretch, stretch)
    draft.is_dropped[serial] = (position >= _STEPS_OF_A_JOIN) & (position % WARP > 0)


def _give_threads_more_elements(draft: Draft, elements: int, gpu: Gpu) -> None:
    """Let each global access move several times the data, and repeat what is done for each element.

    Addresses and loop control are not repeated, and neither is a reduction that most threads sit out. The
    same work then takes fewer blocks, or fewer passes of a loop.
    """
    launch = draft.launch
    threads, _ = _threads_at_work(draft)
    is_wide = threads > launch.block_threads / 2
    is_global = draft.table["queue"] == GLOBAL_QUEUE
    is_moved = (is_global & ~draft.group("atomic"))[draft.instruction] & is_wide & (draft.lanes > 1)
    rows, starts = draft.sample_row[is_moved], draft.original.sample.access_starts
    chosen = np.zeros(len(draft.accesses), bool)
    chosen[ranges(starts[rows], starts[rows + 1] - starts[rows])] = True
    chosen &= draft.accesses["count"] > 0
    owners, lines = draft.lines_of(chosen)
    copies = copies_of(np.repeat(lines, elements), np.tile(np.arange(elements), len(lines)))
    draft.set_lines(chosen, elements * np.bincount(owners), copies)
    draft.accesses["amount"][chosen] *= elements

    loads = np.bincount(draft.instruction[is_moved], minlength=1)
    has_loop = loads.max() >= 2 * len(draft.original.paths)
    is_repeated = _depends_on_data(draft) & ~is_global & ~draft.group("shuffle")
    draft.repeat(np.where(is_repeated[draft.instruction] & is_wide, elements, 1))
    draft.totals = draft.totals._replace(warp_instructions=draft.totals.warp_instructions / elements)
    if not has_loop or launch.blocks >= 2 * elements * min(draft.limits.values()) * gpu.sm_count:
        draft.launch = launch._replace(grid=(ceil_div(launch.blocks, elements), 1, 1))


def _depends_on_data(draft: Draft) -> Mask:
    """Mark the instructions that access memory, or that work on what was loaded."""
    code, loaded = draft.original.code, set[str]()
    marks = np.zeros(len(code.instructions), bool)
    for n, (each, how) in enumerate(zip(code.instructions, code.behaviours, strict=True)):
        is_arithmetic = how.kind is not Kind.BARRIER and (each.writes or how.kind >= Kind.LOAD)
        if is_arithmetic and (how.kind >= Kind.LOAD or not loaded.isdisjoint(each.reads)):
            marks[n] = True
            loaded.update(each.writes)
    return np.asarray(marks | draft.group("fp32") | draft.group("fp64") | draft.group("fp16"))
