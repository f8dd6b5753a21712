"""Steps one thread with ptrace, and leaves it as it would have been.

- The thread is attached without being stopped, and stops at an `alarm`. If none comes, because the thread
  went to sleep, it must be let go without being woken. Only the end of the tracing thread does that, so
  each burst has a thread of its own.
- No instruction is stepped that could block or tell that it is stepped.
- Any signal of the program's ends the burst, and is passed on.
"""

import ctypes
import os
import signal
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from whystall.analysis.bursts.observation import Burst, Observation, Process, Site, Trigger
from whystall.record.bursts.alarm import LIBC_SIGNAL, alarm, harmless_signal, is_held_by_libc
from whystall.record.bursts.threads import CodeMap, Thread, code_maps, has_signal
from whystall.symbols.instructions import Access, InstructionSet

# These come from linux/ptrace.h, wait.h and siginfo.h.
_CONTINUE, _SINGLE_STEP, _DETACH, _SEIZE = 7, 9, 17, 0x4206
_GET_SIGNAL, _GET_REGISTERS, _SET_REGISTERS, _GET_MASK, _SET_MASK = 0x4202, 0x4204, 0x4205, 0x420A, 0x420B
_GENERAL_REGISTERS, _ANY_THREAD = 1, 0x40000000
_SIGNAL_INFO = struct.Struct("8xi116x")
_SENT_BY_AN_EVENT = range(1, 7)
_AFTER_A_STEP = (signal.SIGTRAP, 2)

_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)

_MAX_SECONDS_OF_SHORT_THREAD = 0.05

_ptrace = ctypes.CDLL(None, use_errno=True).ptrace
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_ptrace.restype = ctypes.c_long


class RefusedError(Exception):
    """The thread may not be stepped, for the reason in the message."""


class _Stop(NamedTuple):
    signal: int
    """This is 0 where the whole process was stopped or continued, as by Ctrl-Z."""
    origin: int
    """This is the signal's `si_code`."""


class _Step(NamedTuple):
    site: int
    accesses: tuple[Access, ...]
    has_file: bool


class Stepper:
    """Takes bursts, and adds them to an observation. The caller must block SIGCHLD in all its threads."""

    def __init__(self, instructions: InstructionSet, observation: Observation) -> None:
        self._instructions, self._observation = instructions, observation
        self.stepping_seconds = 0.0
        """The kernel's work on the steps has taken so much CPU time in the threads that were stepped."""
        self.held_seconds = 0.0
        """Bursts have held threads up for so long."""
        self._site_numbers: dict[Site, int] = {}

    def take(
        self, threads: Iterable[Thread], trigger: Trigger, timeout: float, is_enough: Callable[[Burst], bool]
    ) -> Burst | None:
        """Step the first of the threads that does not end first. Give None if the trigger does not come.

        Some threads live for less than it takes to start one of ours. So the next is asked for only then.
        """

        def take_first() -> Burst | None:
            for thread in threads:
                if (number := _check(thread, thread.status(), trigger)) is not None:
                    with suppress(ProcessLookupError, ChildProcessError):
                        return self._take(thread, trigger, number, timeout, is_enough)
            return None

        with ThreadPoolExecutor(1) as own_thread:
            return own_thread.submit(take_first).result()

    def _take(
        self,
        thread: Thread,
        trigger: Trigger,
        number: int,
        timeout: float,
        is_enough: Callable[[Burst], bool],
    ) -> Burst | None:
        try:
            tracee = _Tracee(thread, self._instructions)
            with alarm(thread.id, trigger, number) as mapping:
                stop = tracee.wait(timeout)
                started, burst = time.monotonic(), Burst(*thread, [], [], trigger, mapping())
        except PermissionError:
            # A thread that is just ending is refused too.
            if thread.activity()[0] and thread.status().get("TracerPid") == "0" and thread.read("cmdline"):
                raise RefusedError(_why_not_permitted()) from None
            raise ProcessLookupError from None
        if stop is None:
            return None
        cpu_start = thread.cpu_seconds()
        try:
            if stop.signal == number and stop.origin in _SENT_BY_AN_EVENT:
                tracee.signal = 0
                # The two take turns, so on one CPU neither waits for other programs at each step.
                with suppress(OSError):
                    os.sched_setaffinity(0, {thread.last_cpu()})
                self._step(tracee, burst, code_maps(thread), is_enough)
        finally:
            cpu_end = thread.cpu_seconds()
            tracee.detach()
            ended = time.monotonic()
            self._observation.pauses.setdefault(thread.id, []).extend((started, ended))
            self.held_seconds += ended - started
            self.stepping_seconds += cpu_end - cpu_start if cpu_start and cpu_end else (ended - started) / 2
        if not burst.sites:
            return None
        self._observation.bursts.append(burst)
        return burst

    def _step(
        self, tracee: "_Tracee", burst: Burst, maps: Sequence[CodeMap], is_enough: Callable[[Burst], bool]
    ) -> None:
        thread, registers = tracee.thread, tracee.registers()
        status = thread.status()
        # A step would undo that the program ignores SIGTRAP, or be mixed up with one that is pending.
        if any(has_signal(status, field, signal.SIGTRAP) for field in ("SigIgn", "SigPnd", "ShdPnd")):
            raise RefusedError("it ignores or holds back SIGTRAP, which a single step needs")
        if not self._instructions.may_step(registers):
            return
        known: dict[int, _Step] = {}
        memory_path = Path(f"/proc/{thread.process}/task/{thread.id}/mem")
        with memory_path.open("rb", buffering=0) as memory, tracee.accepting_traps():
            while registers:
                address = self._instructions.program_counter(registers)
                step = known.get(address) or self._decode(memory.fileno(), thread.process, address, maps)
                if step is None:
                    return
                # Code without a file is read at each step, since a compiler in the program may change it.
                if step.has_file:
                    known[address] = step
                burst.sites.append(step.site)
                burst.addresses += [access.address(registers) for access in step.accesses]
                registers = () if is_enough(burst) else tracee.step(address)

    def _decode(self, memory: int, process: int, address: int, maps: Sequence[CodeMap]) -> _Step | None:
        code = _read_code(memory, address, self._instructions.max_length)
        if (stepping := self._instructions.stepping(code, address)) is None:
            return None
        module, offset = "", address
        for each in maps:
            if each.start <= address < each.end:
                module, offset = each.module, address - each.start + each.offset
                break
        site, observation = Site(module, offset, code[: stepping.length]), self._observation
        number = self._site_numbers.setdefault(site, len(observation.sites))
        if number == len(observation.sites):
            observation.sites.append(site)
            if module and module not in observation.module_times:
                with suppress(OSError):
                    observation.module_times[module] = Path(module).stat().st_mtime_ns
        observation.processes.setdefault(process, Process()).site_at[address] = number
        return _Step(number, stepping.accesses, bool(module))


def _check(thread: Thread, status: dict[str, str], trigger: Trigger) -> int | None:
    """Give the signal to stop a thread with, or None to leave it alone for now. Raise if it is barred."""
    tracer = int(status.get("TracerPid", 0))
    if tracer and not Path(f"/proc/self/task/{tracer}").exists():
        if Path(f"/proc/{tracer}").exists():
            raise RefusedError("a debugger or another tracer is attached to it")
        return None
    if tracer or not status:
        return None
    # The kernel drops a signal that is ignored, unless it is for a traced thread. Then it may wake another.
    has_children = bool(thread.read("children").strip())
    if has_children and status["Threads"] != "1" and not has_signal(status, "SigCgt", signal.SIGCHLD):
        raise RefusedError("the end of a child process could then have woken its other threads")
    number = harmless_signal(status, trigger)
    if number is None and is_held_by_libc(status) and thread.cpu_seconds() < _MAX_SECONDS_OF_SHORT_THREAD:
        # A new thread unblocks the library's own signal before its work begins, whatever else it blocks.
        return LIBC_SIGNAL if trigger is Trigger.CLOCK and thread.is_new() else None
    if number is None and trigger is Trigger.CLOCK:
        raise RefusedError("it blocks or handles both SIGURG and SIGWINCH, one of which would stop it")
    return number


def _why_not_permitted() -> str:
    with suppress(OSError, ValueError):
        if scope := int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()):
            return f"ptrace was refused, and kernel.yama.ptrace_scope is {scope}"
    return "ptrace was refused. A container may need `--cap-add SYS_PTRACE`"


def _read_code(memory: int, address: int, length: int) -> bytes:
    try:
        return os.pread(memory, length, address)
    except (OSError, OverflowError):
        return b""


class _Tracee:
    """A thread that is attached. If it has ended, methods raise ProcessLookupError or ChildProcessError."""

    def __init__(self, thread: Thread, instructions: InstructionSet) -> None:
        self.thread, self._instructions = thread, instructions
        self.signal = 0
        """The thread is stopped for this signal, and will get it when it is let go."""
        self._has_ended = False
        self._registers = ctypes.create_string_buffer(instructions.register_bytes)
        self._vector = (ctypes.c_size_t * 2)(ctypes.addressof(self._registers), instructions.register_bytes)
        self._signal_info = ctypes.create_string_buffer(_SIGNAL_INFO.size)
        self._request(_SEIZE)

    def wait(self, timeout: float | None = None) -> _Stop | None:
        return self._stop() if self._wait(timeout) else None

    def step(self, address: int) -> Sequence[int]:
        """Run the instruction at this address and give the registers, or none if something else happened."""
        self._request(_SINGLE_STEP)
        self._wait(None)
        registers = self.registers()
        # Any other SIGTRAP comes before the instruction has run, so this spares a question to the kernel.
        if self.signal == signal.SIGTRAP and self._instructions.program_counter(registers) != address:
            self.signal = 0
            return registers
        stop = self._stop()
        was_stepped = stop == _AFTER_A_STEP
        # A stop of the whole process is reported first. The step's trap, if left behind, would be fatal.
        while not stop.signal and has_signal(self.thread.status(), "SigPnd", signal.SIGTRAP):
            self._request(_CONTINUE)
            self._wait(None)
            stop = self._stop()
        if stop == _AFTER_A_STEP:
            self.signal = 0
        return registers if was_stepped else ()

    def _wait(self, timeout: float | None) -> bool:
        if timeout is None:
            thread, status = os.waitpid(self.thread.id, _ANY_THREAD)
        else:
            deadline = time.monotonic() + timeout
            thread, status = os.waitpid(self.thread.id, _ANY_THREAD | os.WNOHANG)
            while not thread and (left := deadline - time.monotonic()) > 0:
                signal.sigtimedwait([signal.SIGCHLD], left)
                thread, status = os.waitpid(self.thread.id, _ANY_THREAD | os.WNOHANG)
        if thread and not os.WIFSTOPPED(status):
            self._has_ended = True
            raise ProcessLookupError
        self.signal = 0 if status >> 16 else os.WSTOPSIG(status)
        return bool(thread)

    def _stop(self) -> _Stop:
        if not self.signal:
            return _Stop(0, 0)
        self._request(_GET_SIGNAL, 0, self._signal_info)
        return _Stop(self.signal, *_SIGNAL_INFO.unpack(self._signal_info))

    def registers(self) -> Sequence[int]:
        self._request(_GET_REGISTERS, _GENERAL_REGISTERS, self._vector)
        return self._instructions.unpack(self._registers.raw)

    @contextmanager
    def accepting_traps(self) -> Iterator[None]:
        """If a step finds SIGTRAP blocked, the kernel unblocks it for good and removes its handler."""
        mask, trap = ctypes.c_uint64(), 1 << (signal.SIGTRAP - 1)
        self._request(_GET_MASK, ctypes.sizeof(mask), ctypes.byref(mask))
        if not mask.value & trap:
            yield
            return
        self._request(_SET_MASK, ctypes.sizeof(mask), ctypes.byref(ctypes.c_uint64(mask.value & ~trap)))
        try:
            yield
        finally:
            self._request(_SET_MASK, ctypes.sizeof(mask), ctypes.byref(mask))

    def detach(self) -> None:
        if self._has_ended:
            return
        # Only a traced thread is woken by a signal that it ignores.
        if self._ignores(self.signal) and (
            mended := self._instructions.with_call_restarted(self.registers())
        ):
            self._registers.raw = mended
            self._request(_SET_REGISTERS, _GENERAL_REGISTERS, self._vector)
        self._request(_DETACH, 0, self.signal)

    def _ignores(self, number: int) -> bool:
        if not number:
            return False
        status = self.thread.status()
        is_default = not has_signal(status, "SigCgt", number)
        return has_signal(status, "SigIgn", number) or (is_default and number in _IGNORED_BY_DEFAULT)

    def _request(self, request: int, address: int = 0, data: object = 0) -> None:
        if _ptrace(request, self.thread.id, address, data) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
