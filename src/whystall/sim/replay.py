"""Replays instruction traces through the same counting and timing as PTX."""

from collections.abc import Sequence
from pathlib import Path

from whystall.errors import WhystallError
from whystall.profile import Caveat
from whystall.sim.simulation import Simulation
from whystall.sim.traces import read_traces
from whystall.symbols.names import short_name


def replay(simulation: Simulation, paths: Sequence[Path]) -> None:
    for trace in read_traces(paths, simulation.caveats):
        launch = trace.launch
        observer = simulation.observer(launch, launch.blocks, 0)
        for done, block in enumerate(trace.blocks()):
            simulation.report_progress(launch, done, launch.blocks)
            observer.replay(block, len(trace.operations))
        if not any(observer.warps) or not observer.sampler.warps:
            raise WhystallError(f"the trace of {short_name(launch.name)} holds too few blocks to replay")
        if observer.blocks < launch.blocks:
            said = f"The trace of {short_name(launch.name)} lacks some blocks, so counts are scaled up."
            simulation.caveats.append(Caveat("sampled", said))
        simulation.finish(observer, launch, trace.operations, None, {})
