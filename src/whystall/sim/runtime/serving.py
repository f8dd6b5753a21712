"""Answers the calls of one process, and words refusals and failures."""

import re
from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from whystall.profile import ProfileWarning
from whystall.sim.faults import DeviceError
from whystall.sim.runtime.calls import COMMON_CALLS, calls_of
from whystall.sim.runtime.calls.contexts import set_device
from whystall.sim.runtime.calls.in_kernels import DeviceRuntime
from whystall.sim.runtime.calls.table import Calls, Handler
from whystall.sim.runtime.connection import QUEUED_LAUNCH, Call, EndedError
from whystall.sim.runtime.libraries import Linkage, written_out
from whystall.sim.runtime.names import PER_THREAD, library_of, name_in, plain_name
from whystall.sim.runtime.places import place_in
from whystall.sim.runtime.state import LEGACY_STREAM, PER_THREAD_STREAM, State
from whystall.sim.runtime.status import CallError, Status
from whystall.sim.runtime.work import KernelError

_MAX_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class Host:
    """A process whose calls of CUDA are simulated: a compiled program, or a Python interpreter."""

    executable: Path
    command: Sequence[str]
    name: str
    """What messages call it."""
    linkage: Linkage
    calls: Calls = field(default_factory=Calls)
    """Further calls to answer. They win over the usual ones of the same name."""
    environment: Mapping[str, str] = field(default_factory=dict)
    maps_device_memory: bool = False
    place_of: Callable[[str], str | None] | None = None
    """Names the user's line, given the native stack of a call. By default, the line tables are asked."""
    on_fault: Callable[[DeviceError], None] | None = None
    """If it is given, a fault or a refusal only fails its call, whose error text is then the message."""
    meanwhile: Sequence[Callable[[], object]] = ()
    """Short tasks to do while the host code runs, and the simulator would only wait."""

    @property
    def is_compiled(self) -> bool:
        """Python's libraries reach all device memory at any time, so each launch ends within its call."""
        return not self.maps_device_memory


class _Failure(NamedTuple):
    stack: str
    name: str
    status: str


class Server:
    """Answers the calls of one process."""

    def __init__(self, state: State, host: Host, *, is_forked_too_late: bool = False) -> None:
        self.state, self.host = state, host
        self.is_queuing = False
        """Whether its last call was a queued launch, of which more are likely to follow at once."""
        self._is_forked_too_late = is_forked_too_late
        self._services = DeviceRuntime(state).services()
        self._place_of = cache(host.place_of or partial(place_in, executable=host.executable))
        self._handler_of = cache(self._find_handler)
        self._failures = Counter[_Failure]()
        self._reasons: dict[_Failure, str] = {}

    def serve(self) -> None:
        """Answer calls until the process ends, if it is the only one."""
        self.take_device()
        with suppress(EndedError):
            while True:
                self.answer_next()

    def take_device(self) -> None:
        """Make this the process whose runtime the device's kernels call."""
        self.state.device.services |= self._services

    def answer_next(self) -> None:
        self._answer(call := self.state.program.next_call())
        self.is_queuing = call.symbol == QUEUED_LAUNCH

    def _find_handler(self, symbol: str) -> Handler[int | None] | None:
        calls = ChainMap(self.host.calls, COMMON_CALLS)
        if name_in(COMMON_CALLS, symbol, self.state.version) is None:
            calls.maps.append(calls_of(library_of(symbol)))
        name = name_in(calls, symbol, self.state.version)
        return calls[name] if name else None

    def _answer(self, call: Call) -> None:
        state, symbol = self.state, call.symbol
        state.thread = state.threads[call.thread]
        state.null_stream = PER_THREAD_STREAM if symbol.endswith(PER_THREAD) else LEGACY_STREAM
        if not state.thread.contexts and symbol.startswith("cuda"):
            set_device(state, 0)
        if (handler := self._handler_of(symbol)) is None:
            self._fault(symbol, DeviceError(self._refusal(symbol)), Status.NOT_SUPPORTED)
        elif symbol == QUEUED_LAUNCH:
            handler(state, call.words)
        else:
            try:
                self._check(symbol)
                state.program.finish(handler(state, call.words) or 0)
            except CallError as error:
                self._fail(symbol, error)
            except KernelError as error:
                self._fault(symbol, error, Status.ILLEGAL_ADDRESS)
            except DeviceError as error:
                is_named = "Launch" in symbol or symbol.startswith("__")
                message = str(error) if is_named else f"{plain_name(symbol)}: {error}"
                self._fault(
                    symbol, DeviceError(self._located(state.program.stack(), message)), Status.NOT_SUPPORTED
                )

    def _check(self, symbol: str) -> None:
        """Fail a call for what has happened before it."""
        state = self.state
        if self._is_forked_too_late and symbol.startswith("cu") and "GetError" not in symbol:
            why = "the process was forked from one that had initialized CUDA"
            raise CallError(Status.INITIALIZATION_ERROR, why)
        if state.backlog:
            state.backlog.prepare_for(symbol)
        if assertion := state.current.assertion:
            assertion.check(symbol)

    def _fail(self, symbol: str, error: CallError) -> None:
        program, library = self.state.program, library_of(symbol)
        status = error.status.in_library(library) if isinstance(error.status, Status) else error.status
        if not error.is_expected:
            failure = _Failure(program.stack(), plain_name(symbol), status.identifier)
            self._failures[failure] += 1
            self._reasons.setdefault(failure, str(error).removesuffix("."))
        # Only the runtime remembers a thread's last error.
        end_call = program.fail if library == "cudart" else program.finish
        end_call(status.code)

    def _fault(self, symbol: str, error: DeviceError, status: Status) -> None:
        if self.host.on_fault is None:
            raise error from None
        self.host.on_fault(error)
        self.state.fault = status, str(error)
        self._fail(symbol, CallError(status, str(error), is_expected=True))

    def _located(self, stack: str, text: str) -> str:
        return f"{place}: {text}" if (place := self._place_of(stack)) else text

    def _refusal(self, symbol: str) -> str:
        """Name the call and its line, and all others that could stop the program after it."""
        message = self._located(self.state.program.stack(), f"{plain_name(symbol)} is not simulated")
        imported = {each for names in self.host.linkage.imports.values() for each in names}
        missing = {plain_name(each) for each in imported - written_out() if self._handler_of(each) is None}
        if others := sorted(missing - {plain_name(symbol)}):
            message += f". Neither are these, which {self.host.name} also uses: {', '.join(others)}"
        return message

    def failure_warnings(self) -> list[ProfileWarning]:
        """Warn of the calls that failed, since few programs check all."""
        warnings = []
        for failure, count in list(self._failures.items())[:_MAX_FAILURES_SHOWN]:
            what = "a launch" if re.match("cu(da)?Launch.*Kernel", failure.name) else failure.name
            times = f" {count:,} times" if count > 1 else ""
            text = f"{what} failed{times} with {failure.status}: {self._reasons[failure]}."
            warnings.append(ProfileWarning("failed-call", self._located(failure.stack, text)))
        if more := sum(list(self._failures.values())[_MAX_FAILURES_SHOWN:]):
            warnings.append(ProfileWarning("failed-call", f"Calls failed {more:,} more times."))
        return warnings

    def forget_failures(self) -> None:
        self._failures.clear()
        self._reasons.clear()
