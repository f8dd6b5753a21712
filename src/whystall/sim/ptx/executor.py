"""Runs a batch of blocks to its end.

Threads that are at the same place run together. A place is a path: for each call on the way the position
of its block and the callee's address, and last the position of a block. The least place always runs next,
so threads that parted meet again (see flow.py), and a callee ends before its caller goes on.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeAlias, cast

import numpy as np

from whystall.sim.faults import DeviceError
from whystall.sim.memory.spaces import AccessError
from whystall.sim.ptx.barriers import Barriers
from whystall.sim.ptx.batch import Activation, Batch
from whystall.sim.ptx.computation import UnsupportedError, Values
from whystall.sim.ptx.exchanges import Exchanges
from whystall.sim.ptx.library import LIBRARY, call_library
from whystall.sim.ptx.program import Block, Code, Program
from whystall.sim.stream import Lanes
from whystall.symbols.names import demangle, file_name, short_name
from whystall.symbols.ptx import Group, Instruction
from whystall.symbols.ptx.operands import MOST_LOCAL_BYTES
from whystall.symbols.user_code import is_user_code

Place: TypeAlias = tuple[int, ...]

# After so many rounds of a loop that may poll, in which no thread left it, the other threads get a turn.
# Once it has had to, it evidently waits, and spinning longer would only cost time.
_PATIENCE, _LATER_PATIENCE = 64, 4
_DEEPEST_CALLS = 1024
_STEPS_BETWEEN_REPORTS = 500


class Executor:
    def __init__(self, program: Program, batch: Batch, report: Callable[[int], None]) -> None:
        """`report` is told now and then how many of the blocks have ended."""
        self._program, self._batch, self._report = program, batch, report
        self._barriers, self._exchanges = Barriers(batch), Exchanges(batch)
        code = next(iter(program.codes.values()))
        self._calls: dict[Place, tuple[Code, Activation]] = {
            (): (code, Activation(batch, 0, code.frame_size))
        }
        self._ready: dict[Place, Lanes] = {(0,): batch.alive}
        self._yielded: list[tuple[Place, Lanes]] = []
        self._rounds = Counter[tuple[Place, int]]()
        self._patience: dict[Place, int] = {}
        self._operation = 0
        self._place: Place = (0,)

    def run(self) -> None:
        batch, reported = self._batch, 0
        try:
            with np.errstate(all="ignore"):
                while self._ready or self._resume():
                    place = min(self._ready)
                    self._run_block(place, self._ready.pop(place))
                    if batch.steps > reported + _STEPS_BETWEEN_REPORTS:
                        reported, by_block = batch.steps, batch.alive.bits.reshape(len(batch.blocks), -1)
                        self._report(int(np.count_nonzero(~by_block.any(axis=1))))
        except AccessError as error:
            raise self._fault(str(error), error.thread) from None
        except UnsupportedError as error:
            name = self._program.instructions[self._operation].name
            raise self._fault(f"`{name}` is not simulated{f': {error}' * bool(str(error))}", None) from None

    def _run_block(self, place: Place, lanes: Lanes) -> None:
        batch, path = self._batch, place[:-1]
        code, call = self._calls[path]
        block, executed = code.blocks[place[-1]], batch.listener.executed
        are_others = self._ready or self._yielded or self._barriers.waiting or self._exchanges.waiting
        call.held = self._held(path, code) if are_others else ()
        self._place, active = place, lanes
        for self._operation, guard, step, dead in block.steps:
            active = lanes.where(guard(call)) if guard else lanes
            executed(self._operation, lanes, active)
            if active.warps:
                step(call, active)
            call.forget(dead)
        batch.steps += len(block.steps)
        if batch.steps > batch.grid.most_steps:
            problem = f"a thread has not ended after {batch.grid.most_steps:,} instructions"
            raise self._fault(f"{problem}. If it is no endless loop, raise --max-steps", _first(lanes))
        if block.last and active:
            lanes = self._steer(block, block.last, call, lanes, active)
            call.forget(block.dead)
        elif block.flow.may_poll and self._is_stuck(place, lanes):
            self._yielded.append((place, lanes))
            return
        if lanes and block.flow.following is None:
            self._return(path, lanes)
        elif lanes:
            self._go((*path, cast("int", block.flow.following)), lanes)

    def _steer(self, block: Block, last: Instruction, call: Activation, lanes: Lanes, active: Lanes) -> Lanes:
        """Gives the threads that go on to the following block."""
        path, targets, rest = self._place[:-1], block.flow.targets, lanes - active
        if last.opcode in ("bra", "brx"):
            ways = (
                [(0, active)]
                if last.opcode == "bra"
                else list(_by_value(block.operands.reader(last.operands[0], "u32")(call), active))
            )
            for index, going in ways:
                if index >= len(targets):
                    raise AccessError(_first(going), f"the branch has no target {index}")
                self._go((*path, targets[index]), going)
            if rest or len(ways) > 1:
                sides = sum((going.bits != 0).astype(np.int8) for going in (rest, *(way[1] for way in ways)))
                self._batch.listener.diverged(self._operation, int(np.count_nonzero(np.greater(sides, 1))))
        elif block.exchange:
            return self._exchanges.arrive(block.exchange, call, lanes, active, (*path, block.flow.following))
        elif block.barrier:
            return (
                lanes
                if self._barriers.arrive(block.barrier, call, active, (*path, block.flow.following))
                else rest
            )
        elif last.opcode == "call":
            return rest if self._call(block, last, call, active) else lanes
        elif last.opcode == "trap":
            raise AccessError(_first(active), "the kernel executed a trap")
        else:
            self._return(path if last.opcode == "ret" else (), active)
        return rest

    def _call(self, block: Block, instruction: Instruction, call: Activation, lanes: Lanes) -> bool:
        """False if it is over already."""
        operands = [*instruction.operands, *[Group(())] * 3]
        results = cast("Group", operands.pop(0)).members if isinstance(operands[0], Group) else ()
        callee, listed, *_ = operands
        if not isinstance(callee, str):
            raise UnsupportedError("it names no function")
        arguments = listed.members if isinstance(listed, Group) else ()
        frame = self._calls[self._place[:-1]][0].frame
        if any(name not in frame for name in (*arguments, *results)):
            raise UnsupportedError("its arguments are not .param variables")
        addresses = [call.base + frame[str(name)] for name in (*arguments, *results)]
        if callee not in block.operands.registers and callee not in self._program.loaded.functions:
            self._call_library(
                callee, [str(name) for name in (*arguments, *results)], len(arguments), call, lanes
            )
            return False
        if len(self._place) > 2 * _DEEPEST_CALLS:
            raise AccessError(_first(lanes), f"calls are nested over {_DEEPEST_CALLS} deep")
        for address, going in _by_value(block.operands.reader(callee, "u64")(call), lanes):
            if (code := self._program.codes.get(address)) is None:
                raise AccessError(_first(going), f"there is no function at {address:#x}")
            if (len(arguments), len(results)) != (len(code.function.parameters), len(code.function.results)):
                raise AccessError(_first(going), f"the call does not fit {demangle(code.function.name)}")
            path = (*self._place, address)
            if call.top + code.frame_size > MOST_LOCAL_BYTES:
                raise AccessError(_first(going), f"its stack is past the limit of {MOST_LOCAL_BYTES:,} bytes")
            if path not in self._calls:
                self._calls[path] = code, Activation(self._batch, call.top, code.frame_size)
                names = (variable.name for variable in (*code.function.parameters, *code.function.results))
                self._calls[path][1].arguments = dict(zip(names, addresses, strict=True))
            self._go((*path, 0), going)
        return True

    def _call_library(
        self, name: str, variables: list[str], arguments: int, call: Activation, lanes: Lanes
    ) -> None:
        if name not in LIBRARY:
            raise UnsupportedError(f"the module does not define {short_name(demangle(name))}")
        if arguments < LIBRARY[name]:
            raise AccessError(_first(lanes), f"the call does not fit {name}")
        code = self._calls[self._place[:-1]][0]
        slots = [
            (call.base + code.frame[each], code.function.body.variables[each].size) for each in variables
        ]
        for thread in np.flatnonzero(lanes.mask).tolist():
            stack = self._batch.spaces.stack(thread)
            values = [
                int.from_bytes(stack[at : at + min(size, 8)], "little") for at, size in slots[:arguments]
            ]
            result = call_library(name, values, self._batch, thread)
            for at, size in slots[arguments:]:
                stack[at : at + size] = (result % (1 << 8 * size)).to_bytes(size, "little")
        self._batch.spaces.heap_changed()

    def _return(self, path: Place, lanes: Lanes) -> None:
        if not path:
            self._batch.alive -= lanes
            return
        following = self._calls[path[:-2]][0].blocks[path[-2]].flow.following
        self._go((*path[:-2], cast("int", following)), lanes)
        if not any(place[: len(path)] == path for place in self._others()):
            del self._calls[path]

    def _go(self, place: Place, lanes: Lanes) -> None:
        self._ready[place] = self._ready[place] | lanes if place in self._ready else lanes

    def _others(self) -> list[Place]:
        waiting = [each.place for each in self._barriers.waiting]
        waiting += [each.place for each in self._exchanges.waiting]
        return [*self._ready, *(place for place, _ in self._yielded), *cast("list[Place]", waiting)]

    def _held(self, path: Place, code: Code) -> frozenset[str]:
        depth = len(path)
        inside = {(place[depth], len(place) > depth + 1) for place in self._others() if place[:depth] == path}
        sets = [
            code.blocks[n].flow.live_after if is_calling else code.blocks[n].flow.live
            for n, is_calling in inside
        ]
        return sets[0] if len(sets) == 1 else frozenset().union(*sets)

    def _is_stuck(self, place: Place, lanes: Lanes) -> bool:
        self._rounds[place, lanes.count] += 1
        if self._rounds[place, lanes.count] % self._patience.get(place, _PATIENCE):
            return False
        self._patience[place] = _LATER_PATIENCE
        return True

    def _resume(self) -> bool:
        """When nothing else can run. False once all threads have ended."""
        free = self._barriers.release() + self._exchanges.release()
        released = cast(
            "list[tuple[Place, Lanes]]", free or self._exchanges.release(gives_up=not self._yielded)
        )
        # One at a time, so that two loops that wait for each other both get their turns.
        for place, lanes in released or self._yielded[:1]:
            self._go(place, lanes)
        del self._yielded[: not released]
        if self._ready or not self._barriers.waiting:
            return bool(self._ready)
        stuck = self._barriers.waiting[0]
        self._place = cast("Place", stuck.place)
        self._operation = self._program.instructions.index(stuck.barrier.instruction)
        raise self._fault(
            "this barrier can never complete: the other threads wait at another, or have ended",
            _first(stuck.lanes),
        )

    def _fault(self, problem: str, thread: int | None) -> DeviceError:
        callers = [
            self._calls[self._place[:n]][0].blocks[self._place[n]].steps[-1].operation
            for n in range(0, len(self._place) - 1, 2)
        ]
        frames = [
            frame
            for n in (*callers, self._operation)
            for frame in self._program.operations[n].stack
            if frame.line
        ]
        frame = max(reversed(frames), key=lambda frame: is_user_code(frame.file), default=None)
        in_ptx = f"{self._program.loaded.module.name}:{self._program.operations[self._operation].address}"
        where = f"{file_name(frame.file)}:{frame.line}" if frame else in_ptx
        who = ", ".join(
            [
                short_name(self._batch.grid.launch.name),
                *([] if thread is None else [self._batch.describe(thread)]),
            ]
        )
        return DeviceError(
            f"{where}: {problem}\n  in {who}\n  at `{self._program.operations[self._operation].text}`"
        )


def _by_value(values: Values, lanes: Lanes) -> Iterator[tuple[int, Lanes]]:
    for value in np.unique(values[lanes.mask] if len(values) > 1 else values).tolist():
        yield value, lanes.where(values == value)


def _first(lanes: Lanes) -> int:
    return int(lanes.mask.argmax())
