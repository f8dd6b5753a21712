"""Nsight Compute's reports."""

from tests.builders.elves import KERNEL, cubin
from tests.builders.launches import Launch, ceilings, samples, stalled_kernel, timing
from tests.builders.report import report
from tests.fuzz import use_bytes
from tests.fuzz.cubin import INLINING


def seeds():
    sampled = Launch(
        metrics=timing() | ceilings(dram=80.5),
        instructions=samples(long_scoreboard={16: 90, 32: 20}) | {"inst_executed": {0: 4.0, 16: 4.0}},
        symbol=KERNEL,
        cubin=cubin([INLINING]),
        sources={"/src/k.cu": "x;\n" * 12},
        opcodes={"LDG": 8},
    )
    return [report([sampled]), report([stalled_kernel(), stalled_kernel()], strings_last=True, ranges=1)]


run = use_bytes
