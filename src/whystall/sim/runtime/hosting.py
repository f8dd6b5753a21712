"""Runs a host program with the stand-ins loaded, and serves it and its children until it ends."""

import re
import signal
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from whystall.errors import WhystallError
from whystall.profile import ProfileWarning
from whystall.sim.device import Device
from whystall.sim.execution.heap import ADDRESSES
from whystall.sim.runtime.allocations import release
from whystall.sim.runtime.connection import Connection, EndedError
from whystall.sim.runtime.libraries import stand_ins
from whystall.sim.runtime.lobby import Arrival, Lobby
from whystall.sim.runtime.places import place_in
from whystall.sim.runtime.process import Running, running
from whystall.sim.runtime.serving import Host, Server
from whystall.sim.runtime.state import Shared, State

# A process that has closed its connection is about to end, or has replaced its program.
_SECONDS_BETWEEN_CHECKS = 0.002


class Ended(NamedTuple):
    status: int
    warnings: list[ProfileWarning]


def run_host(device: Device, host: Host, shared: Shared | None = None) -> Ended:
    """Run the process to its end. A fault or a crash raises an error."""
    with tempfile.TemporaryDirectory(prefix="whystall-") as folder, Lobby(Path(folder), device.heap) as lobby:
        libraries = stand_ins(host.linkage, Path(folder))
        variables = {**host.environment, "WHYSTALL_FOLDER": str(lobby.folder) if host.is_compiled else ""}
        inherited = [lobby.folder / each.name for each in libraries if host.linkage.starts_programs]
        with running(host.executable, host.command, libraries, device.heap, variables, inherited) as program:
            family = _Family(device, host, shared or Shared(), lobby, program)
            family.serve()
            warnings = family.warnings()
            if (status := program.process.wait()) < 0:
                raise _crash(family.first.state, -status, program.stack_of_crash(), host, warnings)
    return Ended(status, warnings)


class _Family:
    """The program's first process, and those that descend from it. Their calls are answered one at a time."""

    def __init__(self, device: Device, host: Host, shared: Shared, lobby: Lobby, program: Running) -> None:
        self._device, self._shared, self._lobby, self._process = device, shared, lobby, program.process
        self.first = self._last = Server(self._new_state(program.connection, host), host)
        self._all = [self.first]
        self._living = {program.connection: self.first}
        self._crash_reports: dict[Connection, Path] = {}

    def _new_state(self, connection: Connection, host: Host) -> State:
        return State(
            self._device,
            connection,
            host.name,
            host.linkage.version,
            maps_device_memory=host.maps_device_memory,
            is_asynchronous=host.is_compiled,
            shared=self._shared,
        )

    def serve(self) -> None:
        tasks, first = list(self.first.host.meanwhile), self.first.state.program
        self.first.take_device()
        while self._living or self._process.poll() is None:
            backlog = self._last.state.backlog
            seconds = None if first in self._living else _SECONDS_BETWEEN_CHECKS
            calling, arrival = self._lobby.wait(
                list(self._living), backlog.seconds_to_next_attempt if backlog else seconds
            )
            for connection in calling:
                self._answer(self._living[connection])
            if arrival:
                self._admit(arrival)
            elif not calling:
                backlog.try_again()
            while tasks and first in self._living and not self.first.is_queuing and first.is_busy():
                tasks.pop(0)()

    def _answer(self, server: Server) -> None:
        if server is not self._last:
            # This process may wait for an event that the other has recorded.
            self._last.state.backlog.finish()
            self._last = server
            server.take_device()
        try:
            server.answer_next()
        except EndedError:
            self._part_with(server)

    def _admit(self, arrival: Arrival) -> None:
        host = self.first.host
        if arrival.executable != host.executable.resolve():
            from whystall.sim.runtime.linkage import read_linkage

            linkage = read_linkage(arrival.executable, str(arrival.executable), self._lobby.folder)
            host = replace(host, executable=arrival.executable, name=arrival.executable.name, linkage=linkage)
        state = self._new_state(arrival.connection, host)
        self._all.append(Server(state, host, is_forked_too_late=arrival.is_forked_too_late))
        self._living[arrival.connection] = self._all[-1]
        self._crash_reports[arrival.connection] = arrival.crash_report

    def _part_with(self, server: Server) -> None:
        state = server.state
        del self._living[state.program]
        state.program.close()
        state.backlog.finish()
        if server is self.first and len(self._all) == 1 and not server.host.linkage.starts_programs:
            self._process.wait()
            return
        from whystall.sim.runtime.calls.virtual_memory import release_all

        release_all(state)
        # What a crash touched is described by its allocation, so that comes first.
        if server is not self.first:
            self._warn_of_crash(server)
            for address in list(state.allocations):
                release(state, address, has_ended=True)

    def _warn_of_crash(self, server: Server) -> None:
        """Its parent may not pass the failure on."""
        with suppress(OSError):
            report = self._crash_reports[server.state.program].read_text(encoding="utf-8", errors="replace")
            if number := re.search(r"^signal (\d+)$", report, re.MULTILINE):
                host = replace(server.host, name=f"a child process, {server.host.name},")
                crash = _crash(server.state, int(number[1]), report, host, [])
                self._shared.warnings.insert(0, ProfileWarning("partial-run", f"{crash}."))

    def warnings(self) -> list[ProfileWarning]:
        return warnings_of(self._all, self._shared)


def warnings_of(servers: Sequence[Server], shared: Shared) -> list[ProfileWarning]:
    """Sum up what went wrong or was left out in the processes that these have served."""
    warnings = [
        *(assertion.warning for assertion in shared.assertions),
        *(warning for server in servers for warning in server.failure_warnings()),
        *shared.warnings,
        *_not_simulated(shared.host_computed),
    ]
    return list(dict.fromkeys(warnings))


def _not_simulated(counts: Counter[str]) -> list[ProfileWarning]:
    if not counts:
        return []
    listed = ", ".join(
        f"{name} ({count:,} times)" if count > 1 else name for name, count in counts.most_common()
    )
    message = f"These were computed on the host, and no time here or between events includes them: {listed}."
    return [ProfileWarning("not-simulated", message)]


def _crash(
    state: State, number: int, report: str, host: Host, warnings: Sequence[ProfileWarning]
) -> BaseException:
    if number == signal.SIGINT:
        return KeyboardInterrupt()
    what = f"{host.name} crashed: {(signal.strsignal(number) or 'unknown').lower()} (signal {number})"
    touched = re.match("touched ([0-9a-f]+)", report)
    place = host.place_of(report) if host.place_of else place_in(report, host.executable)
    if touched and (address := int(touched[1], 16)) in ADDRESSES:
        what += (
            f". Host code touched device memory at {state.device.heap.describe(address)}, which a GPU "
            "does not allow either. Copy it with cudaMemcpy, or allocate it with cudaMallocManaged"
        )
    failures = (warning for warning in warnings if warning.code in ("failed-call", "partial-run"))
    causes = [f"Before that, {warning.message}" for warning in failures]
    return WhystallError("\n".join([f"{place}: {what}" if place else what, *causes]))
