"""Reads a recording together with its bursts, and has the models explain the one with the other."""

import platform
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from whystall.analysis.bursts.diagnosis import Sample, add_diagnosis
from whystall.analysis.bursts.observation import Observation
from whystall.analysis.bursts.pipeline import Pipeline
from whystall.analysis.bursts.traces import CodePlace, SampledRegisters, Traces
from whystall.inputs import open_input
from whystall.profile import Frame, Profile, ProfileWarning
from whystall.readers import perf_samples
from whystall.record.bursts.host import this_core
from whystall.record.bursts.llvm_mca import find_llvm_mca, instruction_costs
from whystall.record.bursts.registers import sampled_registers
from whystall.symbols.binaries import open_binary, symbolize
from whystall.symbols.instructions import InstructionSet, instruction_set

_MIN_REFUSED_PART = 0.1
_TYPICAL_TIMES = "so the models take instructions to last as long as on a typical core"
_NO_LLVM_MCA = f"llvm-mca is not installed (`sudo apt install llvm`), {_TYPICAL_TIMES}."
_LLVM_MCA_FAILED = f"llvm-mca does not know this CPU, {_TYPICAL_TIMES}. A newer LLVM may."


def why_no_bursts() -> str | None:
    if instruction_set(platform.machine()) is None:
        return f"Causes can be modelled only on x86-64, and this is {platform.machine()}."
    return None


def tracer_command(recording: Path, pid: int | None, share: float) -> list[str]:
    """Give the words that go before perf's. Without -P, Python would import from the working folder."""
    module = "whystall.record.bursts.tracer"
    return [sys.executable, "-P", "-m", module, str(_bursts_file(recording)), str(pid or 0), str(share)]


def read_with_bursts(recording: Path, *, with_causes: bool) -> Profile:
    """Where counters measure the causes, the bursts add only the slowdowns."""
    observation = _observation(recording)
    instructions = instruction_set(observation.machine)
    registers: Callable[[], SampledRegisters] = dict
    if instructions is None:
        return perf_samples.read_with_instructions([open_input(recording)], [observation.pauses])[0]
    program = find_llvm_mca()
    with ThreadPoolExecutor(2) as beside:
        # Each of the two readings has perf go through the whole recording, so the rest is done meanwhile.
        if observation.bursts:
            registers = beside.submit(sampled_registers, recording, observation, instructions).result
        prepared = beside.submit(_prepare, observation, instructions, registers, program)
        profile, sampled = perf_samples.read_with_instructions([open_input(recording)], [observation.pauses])
    if not sampled:
        return profile
    pipeline, has_costs = prepared.result()
    samples = [Sample(s.track, s.context, CodePlace(s.module, s.offset), s.amount) for s in sampled]
    profile = add_diagnosis(
        profile,
        samples,
        pipeline,
        partial(_frames_at, observation.module_times),
        with_causes=with_causes,
    )
    # A thread that was held would have ended so much sooner.
    held = max((sum(times[1::2]) - sum(times[::2]) for times in observation.pauses.values()), default=0)
    subjects = [
        replace(s, seconds=s.seconds - held) if s.seconds and s.seconds > held else s
        for s in profile.subjects
    ]
    warnings = _warnings(observation, None if has_costs else _LLVM_MCA_FAILED if program else _NO_LLVM_MCA)
    return replace(profile, subjects=subjects, warnings=[*profile.warnings, *warnings])


def _prepare(
    observation: Observation,
    instructions: InstructionSet,
    registers: Callable[[], SampledRegisters],
    llvm_mca: str | None,
) -> tuple[Pipeline, bool]:
    """Do the models' work that needs no samples, and tell whether llvm-mca gave the instructions' costs."""
    traces = Traces(observation, instructions, registers)
    costs = instruction_costs(llvm_mca, traces.instructions, instructions) if llvm_mca else None
    for trace in traces.timed:
        traces.sources(trace)
    return Pipeline(traces, this_core(), costs or {}), costs is not None


def _bursts_file(recording: Path) -> Path:
    return recording.with_name(f".{recording.name}.bursts")


def _observation(recording: Path) -> Observation:
    try:
        return msgspec.msgpack.decode(_bursts_file(recording).read_bytes(), type=Observation)
    except (OSError, msgspec.DecodeError):
        return Observation(platform.machine(), refusal="its bursts could not be saved")


def _frames_at(
    module_times: Mapping[str, int], places: Collection[CodePlace]
) -> dict[CodePlace, list[Frame]]:
    by_module, frames = defaultdict[str, list[CodePlace]](list), dict[CodePlace, list[Frame]]()
    for place in places:
        by_module[place.module].append(place)
    for module, own in by_module.items():
        binary = open_binary(Path(module)) if module in module_times else None
        # A file that was built again meanwhile would give wrong lines.
        if binary and binary.path.stat().st_mtime_ns == module_times[module]:
            addresses = {place: at for place in own if (at := binary.address(place.offset)) is not None}
            found = symbolize(binary.path, set(addresses.values()))
            frames |= {place: found.get(address, []) for place, address in addresses.items()}
    return frames


def _warnings(observation: Observation, without_costs: str | None) -> Iterator[ProfileWarning]:
    # A launcher or a helper that cannot be stepped, and hardly runs, is no loss.
    if observation.refusal and observation.refusals >= _MIN_REFUSED_PART * len(observation.bursts):
        whose = "A part of the program" if observation.bursts else "The program"
        message = (
            f"{whose} was not stepped, because {observation.refusal}. Time that no burst saw is unexplained."
        )
        yield ProfileWarning("no-bursts", message)
    if without_costs and observation.bursts:
        yield ProfileWarning("assumed-cpu", without_costs)
