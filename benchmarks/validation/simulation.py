"""Runs cases through the simulator."""

import json
from collections.abc import Iterator, Sequence

from benchmarks.timing import WHYSTALL, run_once
from benchmarks.validation.cases import FOLDER, Case
from benchmarks.validation.scores import Outcome
from whystall.hardware.gpu import load_gpu


def simulate(cases: Sequence[Case]) -> Iterator[Outcome]:
    """Cases of one program on one GPU, in one run."""
    program, gpu_file = FOLDER / cases[0].program, str(FOLDER / cases[0].gpu)
    command = [*WHYSTALL, "sim", program, "--gpu", gpu_file, "-f", "json", "--limit", "0", "--"]
    _, output = run_once([*command, *(word for case in cases for word in case.arguments)])
    subjects = {subject["short_name"]: subject for subject in json.loads(output)["subjects"]}
    gpu = load_gpu(gpu_file)
    for case in cases:
        subject = subjects[case.kernel]
        counts, causes = subject["counts"], subject["bottleneck"]
        # The roofline: DRAM at its peak, or an instruction a cycle from each scheduler.
        moving = counts["dram_bytes"] / gpu.dram_gb_per_second / 1e3
        issuing = counts["warp_instructions"] / (gpu.sm_count * gpu.schedulers * gpu.clock_mhz)
        reason = causes[1] if len(causes) > 1 else None
        yield Outcome(case, subject["seconds"] * 1e6, max(moving, issuing), reason, counts)
