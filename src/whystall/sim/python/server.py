"""The simulator for blocks of code, as a process of its own. session.py starts it and is the other end.

It cannot be a thread of the user's process, as libraries hold the interpreter's lock while they call CUDA.
"""

import os
import pickle
import signal
import socket
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from whystall.analysis.kernel.replays import with_replays
from whystall.errors import WhystallError
from whystall.profile import saved
from whystall.sim.faults import DeviceError
from whystall.sim.python.requests import Guest, Request
from whystall.sim.python.script import host_for, profile_of
from whystall.sim.python.script_device import ScriptDevice, ScriptSimulation
from whystall.sim.python.session import Setup
from whystall.sim.run import begin_simulation
from whystall.sim.runtime.connection import Connection
from whystall.sim.runtime.hosting import warnings_of
from whystall.sim.runtime.libraries import stand_ins
from whystall.sim.runtime.serving import Server
from whystall.sim.runtime.state import State

# A signal's handler adds to this. An `Event` would deadlock if the signal came while its lock was held.
_interrupts: list[int] = []


class _BlockGuest(Guest):
    server: Server


class BeginBlock(Request):
    assumes_gpu: bool
    sampled_blocks: int | None
    seed: int

    def answer(self, guest: Guest, state: State) -> None:
        assert isinstance(guest, _BlockGuest)
        device = guest.device
        options = replace(device.simulation.options, sampled_blocks=self.sampled_blocks, seed=self.seed)
        device.report_to(ScriptSimulation(begin_simulation(device.gpu, options, is_assumed=self.assumes_gpu)))
        # What happened between two blocks is in no report.
        guest.server.forget_failures()
        for earlier in (guest.faults, state.shared.assertions, state.warnings, state.host_computed):
            earlier.clear()


class EndBlock(Request):
    """Gives the path of the block's saved profile."""

    failure: str | None

    def answer(self, guest: Guest, state: State) -> object:
        assert isinstance(guest, _BlockGuest)
        guest.device.simulation.warnings += warnings_of([guest.server], state.shared)
        path = guest.scratch / "block.whystall"
        with path.open("wb") as file:
            saved.write(with_replays(profile_of(guest, self.failure)), file)
        return str(path)


class _InterruptibleDevice(ScriptDevice):
    def schedule_launch(self, *args: Any, **kwargs: Any) -> float:
        # An earlier interrupt was meant for other code.
        _interrupts.clear()
        return super().schedule_launch(*args, **kwargs)


def serve(setup: Setup) -> None:
    """Tell the user's process which libraries to load, and answer its calls for as long as it lives."""
    signal.signal(signal.SIGINT, lambda number, _frame: _interrupts.append(number))
    options = replace(setup.options, progress=_stop_if_interrupted)
    simulation = ScriptSimulation(begin_simulation(setup.gpu, options))
    with (
        tempfile.TemporaryDirectory(prefix="whystall-") as scratch,
        _InterruptibleDevice(simulation) as device,
    ):
        os.dup2(setup.heap_file, device.heap.file)
        guest = _BlockGuest(device, Path(scratch))
        host = host_for(guest, "the code", [sys.executable], {})
        try:
            answer: list[Path] | str = stand_ins(host.linkage, Path(scratch))
        except WhystallError as error:
            answer = str(error)
        with os.fdopen(setup.answer_pipe, "wb") as pipe:
            pickle.dump(answer, pipe)
        connection = Connection(socket.socket(fileno=setup.channel), os.getppid())
        state = State(device, connection, host.name, host.linkage.version, maps_device_memory=True)
        guest.server = Server(state, host)
        guest.server.serve()


def _stop_if_interrupted(kernel: str, _done: int, _blocks: int) -> None:
    """Only the launch ends. The user's tensors live here, and must outlast it."""
    if _interrupts:
        _interrupts.clear()
        raise DeviceError(f"{kernel} was interrupted")


if __name__ == "__main__":
    serve(pickle.load(sys.stdin.buffer))
