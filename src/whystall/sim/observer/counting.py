"""Counts a warp's instructions, its sectors of global memory, and its wavefronts of shared memory.

An executed kernel and a replayed trace both report what they do through these routines.
"""

from enum import IntEnum

from whystall.sim.launch import ALL_LANES, WARP, Access
from whystall.sim.native.intrinsics import (
    as_int,
    count_bits,
    fill,
    highest_bit,
    lowest_bit,
    mask_of,
    stack_bytes,
    truths_of,
)
from whystall.sim.native.routines import routine, set_bits
from whystall.sim.native.structs import (
    Array,
    UInt8,
    UInt32,
    address_of,
    array_at,
    load,
    record_at,
    size_of,
    store,
)
from whystall.sim.native.values import S32, S64, U8, U32, Value, reduced, vector, where
from whystall.sim.observer.log import (
    BARRIER_BITS,
    IDEAL_BITS,
    REMEMBERED_PATTERNS,
    TURN,
    TURN_BITS,
    BankPattern,
    EventKind,
    Log,
)

LANE_TABLE_BYTES = 1 << 16
"""The size of `Log.lane_of_element`. No GPU has more words of shared memory than this."""
LOCAL_START = 1 << 52
"""The address at which L2 sees local memory, which is beyond any global address."""
_LOCAL_BYTES = 1 << 19
LANE_NUMBERS = vector(U32, range(WARP))
_NEIGHBOURS = [lane ^ 1 for lane in range(WARP)], [lane ^ 2 for lane in range(WARP)]


class Shape(IntEnum):
    """The pattern of the lanes' addresses. UNIFORM and CONSECUTIVE cover one contiguous range of bytes."""

    UNIFORM = 0
    CONSECUTIVE = 1
    SCATTERED = 2


@routine
def observe_instructions(log: Log, first: int, count: int, lanes: int) -> None:
    threads = count_bits(lanes)
    start, end = log.counts[first], log.counts[first + count]
    start.warps_begun += 1
    start.threads_begun += threads
    end.warps_begun -= 1
    end.threads_begun -= threads
    if log.is_traced:
        add_event(log, EventKind.INSTRUCTIONS, first, threads, count)


@routine
def observe_guard(log: Log, operation: int, reached: int, active: int) -> None:
    if active != reached:
        log.counts[operation].threads_guarded_off += count_bits(reached & ~active)
        if log.is_traced:
            add_event(log, EventKind.GUARD, operation, count_bits(active), 0)


@routine
def observe_barrier(log: Log, operation: int, number: int, threads: int) -> None:
    """Trace a barrier's operands, which may be in registers. `threads` is 0 for the whole block."""
    if log.is_traced and threads:
        add_event(log, EventKind.ACCESS, operation, (threads + WARP - 1) // WARP << BARRIER_BITS | number, 0)


@routine
def add_event(log: Log, kind: int, operation: int, amount: int, count: int) -> None:
    event = log.events[log.event_count]
    log.event_count += 1
    event.kind, event.warp, event.amount, event.operation = kind, log.warp, amount, operation
    event.count, event.first_line, event.phase = count, log.line_count, 0


# Global and local memory


@routine
def shape_of(addresses: Array[int], lanes: int, size: int) -> int:
    first, last = lowest_bit(lanes), highest_bit(lanes)
    if first == last:
        return Shape.UNIFORM
    start = addresses[first]
    span = addresses[last] - start
    if span and (span != (last - first) * size or count_bits(lanes) <= last - first):
        return Shape.SCATTERED
    stride = size if span else 0
    differences = load(S64.times(WARP), addresses) - (LANE_NUMBERS * stride).to(S64) ^ start - first * stride
    if lanes == ALL_LANES:
        # This is quicker than to make a mask of wide comparisons.
        if as_int(reduced("or", differences)):
            return Shape.SCATTERED
    elif lanes & mask_of(differences != 0):
        return Shape.SCATTERED
    return Shape.CONSECUTIVE if span else Shape.UNIFORM


@routine
def observe_global(
    log: Log,
    operation: int,
    access: int,
    size: int,
    addresses: Array[int],
    offset: int,
    lanes: int,
    shape: int,
) -> None:
    sectors = _log_lines(log, operation, access, size, addresses, offset, lanes, shape)
    ideal = min(sectors, (count_bits(lanes) * size + 31) >> 5)
    counts = log.counts[operation]
    counts.global_requests[access] += 1
    counts.global_sectors[access] += sectors
    counts.global_sectors_ideal += ideal
    if access == Access.LOAD and size <= 4:
        # A load is narrow if its small elements lie so close together that a wider one could replace it.
        # Bytes and halves may lie up to a word apart, as the colours of pixels do.
        counts.narrow_loads += (size * sectors <= 5 * ideal) & (2 * ideal >= size)


@routine
def observe_local(
    log: Log, operation: int, access: int, size: int, offsets: Value, lanes: int, warp: int
) -> None:
    """Count an access to local memory, in which the hardware interleaves the lanes' copies of each word.

    `warp` numbers the warp within its wave.
    """
    width = max(size, 4)
    addresses = array_at(S64, stack_bytes(8 * WARP))
    interleaved = (offsets & (_LOCAL_BYTES - 1 & -width)) * WARP + LANE_NUMBERS * width
    store(interleaved.to(S64), addresses)
    start = LOCAL_START + warp * WARP * _LOCAL_BYTES
    shape = shape_of(addresses, lanes, width)
    counts = log.counts[operation]
    counts.local_requests += 1
    counts.local_sectors += _log_lines(log, operation, access, width, addresses, start, lanes, shape)


@routine
def observe_texels(
    log: Log, operation: int, access: int, size: int, addresses: Array[int], count: int
) -> None:
    """Count an access to a texture or a surface, in which each lane may touch several texels or none."""
    lines, first = log.lines, log.line_count
    end = first
    for n in range(count):
        number, words = addresses[n] >> 7, (1 << max(size >> 2, 1)) - 1 << (addresses[n] >> 2 & 31)
        at = end - 1
        while at >= first and lines[at].number != number:
            at -= 1
        if at < first:
            at, line = end, lines[end]
            line.number, line.operation, line.access = number, operation, access
            line.words = line.turns = line.missed = 0
            end += 1
        lines[at].words |= words
    for n in range(first, end):
        log.counts[operation].texture_sectors += count_bits(sector_flags(lines[n].words))
    if log.is_traced and count:
        add_event(log, EventKind.ACCESS, operation, end - first, end - first)
    log.line_count = end


@routine
def _log_lines(
    log: Log,
    operation: int,
    access: int,
    size: int,
    addresses: Array[int],
    offset: int,
    lanes: int,
    shape: int,
) -> int:
    """Add the distinct lines of a request to the log, and give the number of its sectors."""
    first = log.line_count
    if shape == Shape.SCATTERED:
        count = _find_scattered_lines(log, size, addresses, offset, lanes)
    else:
        length = size if shape == Shape.UNIFORM else size * count_bits(lanes)
        count = _find_lines_of_range(log, addresses[lowest_bit(lanes)] + offset, length)
    sectors, passes = 0, count
    for n in range(first, first + count):
        line = log.lines[n]
        line.operation, line.access = operation, access
        line.turns = line.missed = 0
        sectors += count_bits(sector_flags(line.words))
    if access == Access.ATOMIC:
        passes = _turns_of_atomic(addresses, offset, lanes)
        for n in range(first, first + count):
            own_sectors = count_bits(sector_flags(log.lines[n].words))
            log.lines[n].turns = TURN * (sectors + passes - 1) * own_sectors // sectors
    if log.is_traced:
        add_event(log, EventKind.ACCESS, operation, passes, count)
    log.line_count = first + count
    return sectors


@routine
def sector_flags(words: int) -> int:
    """Reduce a mask of a line's words to one flag for each sector, in the lowest bit of the sector's byte."""
    return (((words & 0x7F7F7F7F) + 0x7F7F7F7F | words) >> 7) & 0x01010101


@routine
def _find_lines_of_range(log: Log, start: int, length: int) -> int:
    first_word, end_word = start >> 2, (start + length + 3) >> 2
    count = ((end_word + 31) >> 5) - (first_word >> 5)
    for n in range(count):
        line, number = log.lines[log.line_count + n], (first_word >> 5) + n
        low, high = max(first_word - 32 * number, 0), min(end_word - 32 * number, 32)
        line.number, line.words = number, (1 << high) - (1 << low)
    return count


@routine
def _find_scattered_lines(log: Log, size: int, addresses: Array[int], offset: int, lanes: int) -> int:
    lines, first = log.lines, log.line_count
    lane_words = (1 << max(size >> 2, 1)) - 1
    end, seen = first, 0
    for lane in set_bits(lanes):
        address = addresses[lane] + offset
        number, words = address >> 7, lane_words << (address >> 2 & 31)
        # `seen` is a Bloom filter of one word, which spares most new lines the search.
        bit = 1 << (number * 0x9E3779B1 >> 26 & 63)
        at = first - 1
        if seen & bit:
            at = end - 1
            while at >= first and lines[at].number != number:
                at -= 1
        if at < first:
            lines[end].number, lines[end].words = number, words
            end += 1
            seen |= bit
        else:
            lines[at].words |= words
    return end - first


@routine
def _turns_of_atomic(addresses: Array[int], offset: int, lanes: int) -> int:
    """Count an atomic's passes: one, plus the most lanes in any sector that repeat another lane's word."""
    words = (load(S64.times(WARP), addresses) + offset >> 2).to(U32)
    turns, unseen, repeating = 1, lanes, 0
    while unseen:
        same_word = mask_of(words == words[lowest_bit(unseen)]) & unseen
        unseen &= ~same_word
        repeating |= same_word & same_word - 1
    while repeating:
        same_sector = mask_of(words >> 3 == words[lowest_bit(repeating)] >> 3) & repeating
        repeating &= ~same_sector
        turns = max(turns, 1 + count_bits(same_sector))
    return turns


# Shared memory


@routine
def bank_pattern(log: Log, operation: int, size: int, offsets: Array[UInt32], lanes: int) -> BankPattern:
    """Return how a request maps to the banks.

    An instruction mostly repeats its last pattern, which is kept.
    """
    base = offsets[lowest_bit(lanes)] & -max(size, 4)
    relative = where(truths_of(lanes), load(U32.times(WARP), offsets) - base, 0)
    pattern = log.patterns[operation & REMEMBERED_PATTERNS - 1]
    known = load(U32.times(WARP), pattern.offsets)
    if pattern.lanes != lanes or pattern.size != size or mask_of(relative != known):
        store(relative, pattern.offsets)
        pattern.lanes, pattern.size, pattern.wide_wavefronts = lanes, size, -1
        _count_wavefronts(pattern, log.lane_of_element)
    return pattern


@routine
def _count_wavefronts(pattern: BankPattern, lane_of_element: Array[UInt8]) -> None:
    """A wavefront serves one word from each of the 32 banks, to one group of lanes."""
    offsets, lanes = pattern.offsets, pattern.lanes
    pattern.words = _words_of(offsets, pattern.size)
    if pattern.size == 4 and count_bits(pattern.words) == count_bits(lanes):
        # Each lane has a word of its own, and a bank holds only two of any 64.
        pattern.wavefronts = pattern.turns = 1 + int(pattern.words & pattern.words >> 32 & ALL_LANES != 0)
        pattern.ideal_wavefronts, pattern.distinct_lanes = 1, lanes
        return
    shift = 2 + int(pattern.size >= 8) + int(pattern.size >= 16)
    banks = group_size = 128 >> shift
    if group_size < WARP and _is_paired(load(U32.times(WARP), offsets), lanes):
        group_size *= 2
    depths, repeats = array_at(UInt8, stack_bytes(WARP)), array_at(UInt8, stack_bytes(WARP))
    pattern.wavefronts = pattern.ideal_wavefronts = pattern.turns = distinct = 0
    for first in range(0, WARP, group_size):
        group = lanes & ((1 << group_size) - 1 << first)
        fill(depths, 0, WARP)
        fill(repeats, 0, WARP)
        # Of the lanes that access the same element, the last one represents them all.
        for lane in set_bits(group):
            lane_of_element[offsets[lane] >> shift & LANE_TABLE_BYTES - 1] = lane
        for lane in set_bits(group):
            element = offsets[lane] >> shift & LANE_TABLE_BYTES - 1
            representative = lane_of_element[element]
            depths[element & banks - 1] += representative == lane
            repeats[representative] += 1
            distinct |= 1 << representative
        deepest = _largest_byte(depths)
        pattern.wavefronts += deepest
        pattern.ideal_wavefronts += deepest > 0
        pattern.turns += max(deepest, _largest_byte(repeats))
    pattern.distinct_lanes = distinct


@routine
def _words_of(offsets: Array[UInt32], size: int) -> int:
    signed = load(S32.times(WARP), offsets)
    distances = signed - reduced("smin", signed)
    if size < 4 or mask_of(distances.view(U32) > 256 - size):
        return 0
    starts = as_int(reduced("or", 1 << (distances >> 2).to(S64)))
    return starts * ((1 << (size >> 2)) - 1)


def _largest_byte(array: Array[int]) -> int:
    return as_int(reduced("umax", load(U8.times(WARP), address_of(array))))


@routine
def _is_paired(offsets: Value, lanes: int) -> bool:
    """Tell whether the lanes read in pairs, so that twice as many fit a wavefront.

    A lane's partner is lane ^ 1 throughout the warp, or lane ^ 2 throughout.
    """
    active = truths_of(lanes)
    for partners in _NEIGHBOURS:
        if not mask_of(active & active.take(partners) & (offsets != offsets.take(partners))):
            return True
    return False


@routine
def observe_shared(log: Log, operation: int, access: int, pattern: BankPattern) -> None:
    counts = log.counts[operation]
    counts.shared_requests += 1
    counts.shared_wavefronts += pattern.wavefronts
    counts.shared_wavefronts_ideal += pattern.ideal_wavefronts
    if log.is_traced:
        above = pattern.turns << TURN_BITS if access == Access.ATOMIC else 0
        if access == Access.LOAD and pattern.size < 16:
            above = _wide_wavefronts(pattern, log.lane_of_element)
        add_event(log, EventKind.ACCESS, operation, pattern.wavefronts | above, 0)


@routine
def _wide_wavefronts(pattern: BankPattern, lane_of_element: Array[UInt8]) -> int:
    """Count the wavefronts that a load would take if ptxas merged it with its neighbours."""
    if pattern.wide_wavefronts < 0:
        pattern.wide_wavefronts = 0
        offsets = load(U32.times(WARP), pattern.offsets)
        if not mask_of(offsets & 15 != 0):
            wide = record_at(BankPattern, stack_bytes(size_of(BankPattern)))
            store(offsets, wide.offsets)
            wide.lanes, wide.size = pattern.lanes, 16
            _count_wavefronts(wide, lane_of_element)
            pattern.wide_wavefronts = wide.wavefronts << TURN_BITS | wide.ideal_wavefronts - 1 << IDEAL_BITS
    return pattern.wide_wavefronts
