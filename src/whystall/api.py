"""What the commands call. The names in `__all__` are public."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from whystall import readers
from whystall.analysis import annotation
from whystall.analysis.cpu.choice import CpuChoice
from whystall.analysis.pruning import Limits
from whystall.analysis.report import build_report
from whystall.analysis.results import Report
from whystall.analysis.scan import Scanner, Workers
from whystall.analysis.selection import select, select_tracks
from whystall.analysis.source_text import SourceText
from whystall.analysis.views.results import View
from whystall.analysis.views.view import Request, build_view
from whystall.errors import WhystallError
from whystall.files import replacing
from whystall.profile import Profile
from whystall.profile.launch_sums import sums_of

if TYPE_CHECKING:
    from whystall.hardware.gpu import Gpu

__all__ = ["Profile", "Report", "analyze", "read", "simulate"]


def read(*paths: str | os.PathLike[str]) -> Profile:
    """Reads the files of one run, in any supported format. "-" is standard input.

    Raises WhystallError, with the file's name and the cause, if one cannot be read.
    """
    return readers.read(paths)


def simulate(
    *files: str | os.PathLike[str],
    args: Sequence[object] = (),
    gpu: str | os.PathLike[str] | None = None,
    kernel: str | None = None,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    shared_bytes: int = 0,
    nvcc_flags: Sequence[str] = (),
    sample_blocks: int | None = None,
    seed: int = 0,
    max_steps: int | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Profile:
    """Runs CUDA sources, a program, PTX or instruction traces on the CPU. A string of several lines is PTX.

    `args` are a program's arguments, or for PTX the kernel's: NumPy arrays, which get the results, numbers,
    bytes and None. `kernel`, `grid`, `block` and `shared_bytes` describe the launch of PTX. `gpu` is a name,
    a TOML file or a report. `progress` is told a kernel's name, its blocks that are done, and all its blocks.
    Raises WhystallError, with the line and the thread, if a kernel faults.
    """
    from whystall.sim.kernel_call import Call
    from whystall.sim.run import simulate_files, simulate_ptx
    from whystall.sim.simulation import DEFAULT_STEPS, Options

    if not files:
        raise WhystallError("there is no file to simulate")
    call, device = Call(kernel, grid, block, shared_bytes, args), None if gpu is None else _gpu(gpu)
    options = Options(max_steps or DEFAULT_STEPS, sample_blocks or None, seed, progress)
    if isinstance(files[0], str) and "\n" in files[0]:
        return simulate_ptx(files[0], "PTX", call, device, options)
    return simulate_files(list(map(Path, files)), call, nvcc_flags, device, options)


def demo(gpu: str | None) -> Profile:
    from whystall.hardware.gpu import DEFAULT_GPU
    from whystall.sim.demo import simulate_demo

    return simulate_demo(_gpu(gpu or DEFAULT_GPU))


def _gpu(given: str | os.PathLike[str]) -> "Gpu":
    from whystall.hardware.gpu import load_gpu
    from whystall.hardware.gpu_from_profile import gpu_of

    name = os.fspath(given)
    # A name has no suffix, so a program in the working folder that is called a100 does no harm.
    is_report = Path(name).suffix.lower() not in ("", ".toml") or (os.sep in name and ".toml" not in name)
    return gpu_of(read(name), name) if is_report else load_gpu(name)


def analyze(
    profile: Profile,
    *,
    kernel: str | None = None,
    launch: int | None = None,
    source_dirs: Sequence[str | os.PathLike[str]] = (),
    limit: int | None = None,
    cpu: str | None = None,
    metrics_file: str | os.PathLike[str] | None = None,
) -> Report:
    """Why each kernel or program is slow, and where.

    `kernel` is a regular expression to search names for, and `launch` a position in the input, from 0.
    `source_dirs` are searched for source files. `limit` is the most entries in each list, after which
    one more row sums the rest. `cpu` names the CPU's model, and `metrics_file` a vendor's formulas.
    Raises WhystallError, listing the choices, if nothing matches.
    """
    choice = CpuChoice(cpu, None if metrics_file is None else Path(metrics_file))
    return report(profile, kernel, launch, source_dirs, Limits.uniform(limit), choice)


def report(
    profile: Profile,
    kernel: str | None,
    launch: int | None,
    source_dirs: Sequence[str | os.PathLike[str]],
    limits: Limits,
    cpu: CpuChoice,
    workers: Workers | None = None,
) -> Report:
    """`analyze`, with a limit for each list and a progress bar."""
    return build_report(
        profile, select(profile, kernel, launch), SourceText(profile, source_dirs), limits, workers, cpu
    )


def save(
    profile: Profile, path: str | os.PathLike[str], *, source_dirs: Sequence[str | os.PathLike[str]] = ()
) -> None:
    """Writes a `.whystall` file, whole or not at all.

    It carries the source files that lie under the working folder or `source_dirs`.
    """
    from whystall.profile import saved

    with replacing(Path(path)) as file:
        saved.write(replace(profile, sources=SourceText(profile, source_dirs).shareable()), file)


def view(
    profile: Profile,
    request: Request,
    *,
    tracks: Sequence[str] = (),
    kernel: str | None = None,
    launch: int | None = None,
    workers: Workers | None = None,
) -> View:
    """What `top` and `tree` show. `tracks` are conditions on labels, such as "rank=0-3"."""
    chosen = select_tracks(profile, tracks)
    if kernel is not None or launch is not None:
        subjects = select(profile, kernel, launch)
        chosen = np.intersect1d(chosen, np.concatenate([subject.tracks for subject in subjects]))
        chosen = np.union1d(chosen, sums_of(profile.tracks, chosen))
        if subjects[0].roots is not None and request.focus is None:
            request = replace(request, focus=kernel)
    return build_view(Scanner(profile, chosen, workers), request)


def annotate(
    profile: Profile,
    *,
    kernel: str | None = None,
    launch: int | None = None,
    source_dirs: Sequence[str | os.PathLike[str]] = (),
    limit: int | None = None,
    instructions: bool = False,
    cpu: CpuChoice,
) -> annotation.Annotation:
    """The lines of `analyze`, laid out in their files. Only the `source` command offers it."""
    source = SourceText(profile, source_dirs)
    return annotation.annotate(
        profile, select(profile, kernel, launch), source, limit, cpu, instructions=instructions
    )
