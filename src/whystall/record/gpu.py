"""Plans a run of Nsight Compute's `ncu`."""

from collections.abc import Sequence
from pathlib import Path

from whystall.errors import WhystallError
from whystall.record.run import Plan
from whystall.symbols.toolkit import find_program

# Those that the tree, the lines and the advice need. `--set full` adds passes for rooflines and timelines.
_SECTIONS = (
    "SpeedOfLight",
    "LaunchStats",
    "Occupancy",
    "SchedulerStats",
    "WarpStateStats",
    "SourceCounters",
    "InstructionStats",
    "ComputeWorkloadAnalysis",
    "MemoryWorkloadAnalysis",
    "MemoryWorkloadAnalysis_Tables",
)
_FAILURES = {
    "ERR_NVGPUCTRPERM": (
        "the driver lets only administrators read the GPU's counters (ERR_NVGPUCTRPERM). Run this with "
        "sudo, or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in a file in "
        "/etc/modprobe.d and reboot. A container needs `--cap-add SYS_ADMIN`"
    ),
    "No kernels were profiled": "no kernel was launched, or none that --kernel and --skip let through",
}


def plan_gpu(
    command: Sequence[str], file: Path, kernel: str | None, skip: int, launches: int | None, *, probe: bool
) -> Plan:
    ncu = find_program("ncu")
    if ncu is None and probe:
        raise WhystallError(
            "recording needs Nsight Compute's ncu, which comes with the CUDA toolkit. Put it on PATH"
        )
    options = ["--export", str(file).replace("%", "%%"), "--force-overwrite", "--target-processes", "all"]
    options += ["--import-source", "yes", *(word for name in _SECTIONS for word in ("--section", name))]
    options += ["--kernel-name-base", "demangled", "--kernel-name", f"regex:{kernel}"] if kernel else []
    options += ["--launch-skip", str(skip)] if skip else []
    options += ["--launch-count", str(launches)] if launches else []
    return Plan([ncu or "ncu", *options, *command], explain_failure=_explain_failure)


def _explain_failure(output: str) -> str | None:
    return next((cause for sign, cause in _FAILURES.items() if sign in output), None)
