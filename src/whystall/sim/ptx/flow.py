"""A function's basic blocks, in an order that makes threads meet again.

The executor always runs the first block at which any thread waits. With each block after its
predecessors and each loop in one piece, threads that parted at a branch then join where a warp's would:

    0 head ─▶ 1 then ─▶ 3 join ─▶ 4 (latch) ─▶ 0        nvcc may put `else` after the exit;
       └────▶ 2 else ─────┘  └──▶ 5 exit                here it comes before the join.

Every way back to a loop's head leads through one empty latch, so no thread starts a round early.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from whystall.sim.ptx.computation import CARRY
from whystall.symbols.ptx import Address, Instruction, Negated, Operand, flattened
from whystall.symbols.ptx.syntax import Body

_EXITS = ("ret", "exit", "trap")
BARRIERS = ("bar", "barrier")
_CONTROL = ("bra", "brx", "call", *BARRIERS, *_EXITS)
_WITHOUT_RESULT = ("st", "red", "cp", "stmatrix", "prefetch", "nanosleep", *_CONTROL)
_EXCHANGES = ("shfl", "vote", "match", "redux")
_POLLS = {"volatile", "acquire", "relaxed", "cv", "cg"}
_DEEPEST_LOOP = 100


@dataclass
class BasicBlock:
    instructions: range
    targets: list[int] = field(default_factory=list)
    """Of its branch."""
    following: int | None = None
    """Where threads go that do not branch. None is out of the function."""
    may_poll: bool = False
    """For a latch: whether its loop could be waiting for another thread."""
    live: frozenset[str] = frozenset()
    """The registers that are needed at its start."""
    live_after: frozenset[str] = frozenset()

    @property
    def successors(self) -> list[int]:
        return self.targets if self.following is None else [*self.targets, self.following]


def registers_of(
    instruction: Instruction, declared: Mapping[str, int]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those that it reads, and those that it writes."""
    opcode, modifiers, operands = instruction[:3]
    has_result = (opcode not in _WITHOUT_RESULT and "store" not in modifiers) or "red" in modifiers
    reads = [name for name in names_in([*operands[has_result:], instruction.guard or 0]) if name in declared]
    writes = [name for name in names_in(operands[:has_result]) if name in declared]
    if opcode in ("addc", "subc", "madc"):
        reads.append(CARRY)
    if "cc" in modifiers:
        writes.append(CARRY)
    return tuple(reads), tuple(writes)


def names_in(operands: Sequence[Operand]) -> Iterator[str]:
    for each in flattened(operands):
        name = (
            each.base if isinstance(each, Address) else each.predicate if isinstance(each, Negated) else each
        )
        if isinstance(name, str):
            yield name


def steers(instruction: Instruction) -> bool:
    """Whether it decides where or when threads go on, and so ends a basic block."""
    return instruction.opcode in _CONTROL or is_exchange(instruction)


def is_exchange(instruction: Instruction) -> bool:
    """Whether a thread waits there for other lanes of its warp."""
    return instruction.opcode in _EXCHANGES and "sync" in instruction.modifiers


def polls(instruction: Instruction) -> bool:
    """Whether it may be meant to see what another thread writes meanwhile."""
    is_fresh_load = instruction.opcode == "ld" and not _POLLS.isdisjoint(instruction.modifiers)
    return is_fresh_load or instruction.opcode in ("atom", "nanosleep", "membar", "fence")


def lay_out(body: Body, *, callees_poll: bool) -> list[BasicBlock]:
    """Raises KeyError for a label that is not there, and ValueError for loops that nest too deeply."""
    blocks = _split(body)
    order = _reverse_postorder(blocks)
    rank = {block: n for n, block in enumerate(order)}
    nesting: dict[int, list[int]] = {block: [] for block in order}
    for head, members in _loops(blocks, rank):
        latch = len(blocks)
        inside = [body.instructions[n] for member in members for n in blocks[member].instructions]
        may_poll = _may_wait(inside, body) or (callees_poll and any(each.opcode == "call" for each in inside))
        for block in (blocks[member] for member in members):
            block.targets = [latch if target == head else target for target in block.targets]
            block.following = latch if block.following == head else block.following
        blocks.append(BasicBlock(range(0), following=head, may_poll=may_poll))
        for member in members:
            nesting[member].append(rank[head])
        nesting[latch], rank[latch] = nesting[head][:], latch
    position = {old: new for new, old in enumerate(sorted(nesting, key=lambda b: (*nesting[b], rank[b])))}
    ordered = [blocks[old] for old in position]
    for block in ordered:
        block.targets = [position[target] for target in block.targets]
        block.following = None if block.following is None else position[block.following]
    _find_live(ordered, body)
    return ordered


def _split(body: Body) -> list[BasicBlock]:
    code = body.instructions
    ends = [n + 1 for n, each in enumerate(code) if steers(each)]
    starts = sorted({0, len(code), *ends, *body.labels.values()})
    index = {start: n for n, start in enumerate(starts)}
    blocks = []
    for start, end in zip(starts, [*starts[1:], len(code)], strict=True):
        last = code[end - 1] if end > start else Instruction("ret", (), ())
        name = str(last.operands[-1]) if last.operands else ""
        labels = [name] if last.opcode == "bra" else body.tables[name] if last.opcode == "brx" else []
        goes_on = last.guard or last.opcode not in ("bra", "brx", *_EXITS)
        targets = [index[body.labels[label]] for label in labels]
        blocks.append(BasicBlock(range(start, end), targets, index[end] if goes_on else None))
    return blocks


def _reverse_postorder(blocks: Sequence[BasicBlock]) -> list[int]:
    seen, order, stack = {0}, [], [(0, iter(blocks[0].successors))]
    while stack:
        successor = next((successor for successor in stack[-1][1] if successor not in seen), None)
        if successor is None:
            order.append(stack.pop()[0])
        else:
            seen.add(successor)
            stack.append((successor, iter(blocks[successor].successors)))
    return order[::-1]


def _loops(blocks: Sequence[BasicBlock], rank: Mapping[int, int]) -> list[tuple[int, set[int]]]:
    """Each one's head and members, outer loops first."""
    predecessors: dict[int, list[int]] = {block: [] for block in rank}
    for block in rank:
        for successor in blocks[block].successors:
            predecessors[successor].append(block)
    loops, depths = [], Counter[int]()
    for head in rank:
        waiting = [block for block in predecessors[head] if rank[block] >= rank[head]]
        members = {head} if waiting else set()
        while waiting:
            if (block := waiting.pop()) not in members and rank[block] > rank[head]:
                members.add(block)
                waiting += predecessors[block]
        depths.update(members)
        if any(depths[member] > _DEEPEST_LOOP for member in members):
            raise ValueError(f"its loops are nested deeper than the limit of {_DEEPEST_LOOP}")
        if members:
            loops.append((head, members))
    return loops


def _may_wait(loop: Sequence[Instruction], body: Body) -> bool:
    """Whether what it polls can steer it. A loop that yields for nothing would split its warps."""
    if not any(map(polls, loop)):
        return False
    uses, polled, known = [(each, *registers_of(each, body.registers)) for each in loop], set[str](), -1
    while known < len(polled):
        known = len(polled)
        for each, reads, writes in uses:
            # A fence has no result, and a value that is kept on the stack cannot be followed.
            is_lost = each.opcode == "st" and {"global", "shared"}.isdisjoint(each.modifiers)
            can_steer = is_lost or each.opcode in ("bra", "brx") or each.guard
            if (polls(each) and not writes) or (can_steer and not polled.isdisjoint(reads)):
                return True
            if polls(each) or not polled.isdisjoint(reads):
                polled.update(writes)
    return False


def _find_live(blocks: Sequence[BasicBlock], body: Body) -> None:
    needs, sets = [], []
    for block in blocks:
        needed, written = set[str](), set[str]()
        for instruction in (body.instructions[n] for n in block.instructions):
            reads, writes = registers_of(instruction, body.registers)
            needed |= set(reads) - written
            written.update(() if instruction.guard else writes)
        needs.append(needed)
        sets.append(written)
    is_changed = True
    while is_changed:
        is_changed = False
        for block, needed, written in zip(reversed(blocks), reversed(needs), reversed(sets), strict=True):
            block.live_after = frozenset().union(*(blocks[successor].live for successor in block.successors))
            live = block.live_after - written | needed
            is_changed, block.live = is_changed or live != block.live, live
