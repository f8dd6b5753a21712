"""What the recorder asks of this machine: its caches, llvm-mca, and perf's registers."""

import pytest

from tests.builders.bursts import code
from whystall.analysis.bursts.observation import Observation, Process
from whystall.hardware.core import Cost
from whystall.readers.perf_samples.pauses import PauseFilter
from whystall.readers.perf_samples.script import Block, Samples
from whystall.record.bursts.host import this_core
from whystall.record.bursts.llvm_mca import find_llvm_mca, instruction_costs
from whystall.record.bursts.registers import parse_registers
from whystall.symbols.instructions import instruction_set

pytest.importorskip("iced_x86")

X86 = instruction_set("x86_64")
ARITHMETIC = [X86.decode(code(text), 0) for text in ("addsd (%rax),%xmm0", "mulsd %xmm1,%xmm0", "divl %r8d")]


def test_caches_come_from_the_machine_and_the_width_from_its_cpu(fake_machine):
    files = {
        "proc/cpuinfo": "vendor_id : GenuineIntel\ncpu family : 6\nmodel : 143\nflags : fpu hypervisor\n"
    }
    for index, cache in enumerate(
        ["1 Data 48K 12", "1 Instruction 64K 8", "2 Unified 2048K 16", "3 Unified 107520K 15"]
    ):
        names = (
            f"sys/devices/system/cpu/cpu0/cache/index{index}/{name}"
            for name in ("level", "type", "size", "ways_of_associativity")
        )
        files |= dict(zip(names, cache.split(), strict=True))
    fake_machine(files)
    core = this_core()
    assert [(cache.size >> 10, cache.ways) for cache in core.caches] == [(48, 12), (2048, 16), (32768, 15)]
    assert (core.width, core.window, core.instruction_cache_bytes) == (6, 512, 65536)
    assert core.page_walk_cycles == core.nested_page_walk_cycles
    assert core.walk_left_by_huge_pages == core.nested_walk_left_by_huge_pages > 0


def test_a_machine_that_says_nothing_gets_the_usual_core(fake_machine):
    fake_machine()
    assert len(this_core().caches) == 3


@pytest.mark.skipif(not find_llvm_mca(), reason="needs llvm-mca")
def test_llvm_mca_gives_latencies_without_the_load_and_passes_over_what_it_cannot_read():
    unknown = ARITHMETIC[1]._replace(text="nosuchop %xmm1,%xmm0")
    newer = X86.decode(code("vaddps (%rax),%zmm1,%zmm0"), 0)
    costs = instruction_costs(find_llvm_mca(), [*ARITHMETIC, unknown, newer], X86)
    add, multiply, divide = (costs[each.text] for each in ARITHMETIC)
    assert 1 <= add.latency <= multiply.latency <= 6 < divide.latency
    assert unknown.text not in costs


def test_a_versioned_llvm_mca_is_found_and_its_failure_is_told(fake_machine):
    rows = "".join(f" 1      {latency}     0.50    *    x\\n" for latency in (5, 6, 10))
    fake_machine(**{"llvm-mca-9": "exit 1", "llvm-mca-18": f"printf '{rows}'"})
    assert instruction_costs(find_llvm_mca(), ARITHMETIC[:1], X86) == {ARITHMETIC[0].text: Cost(4, 0.5)}
    assert instruction_costs(find_llvm_mca().replace("-18", "-9"), ARITHMETIC, X86) is None


def test_registers_are_kept_only_at_sites_that_were_stepped():
    observation = Observation("x86_64", processes={7: Process(site_at={0x12F5: 3})})
    lines = [
        "  7  12f5 ABI:2    AX:0x33    R8:0xff\n",
        "  7  12f6 ABI:2 AX:0x1\n",
        "  8  12f5 ABI:2 AX:0x1\n",
        "junk\n",
    ]
    assert parse_registers(lines, observation, X86) == {(7, 3): [X86.from_perf({"RAX": 0x33, "R8": 0xFF})]}


def test_a_pause_drops_its_threads_samples_and_the_waits_of_others():
    work, wait = "\n\t12 solve+0x1 (/app)", "\n\t34 gomp_team_barrier_wait_end+0x1 (/lib/libgomp.so.1)"
    rows = [
        ("1/1", "0.5", work),
        ("1/1", "1.5", work),
        ("1/2", "1.5", work),
        ("1/2", "1.6", wait),
        ("1/2", "2.5", wait),
    ]
    task, time, body = map(list, zip(*rows, strict=True))
    without_pauses = PauseFilter({1: [1.0, 2.0]})
    for bodies in (body, [""] * 5):
        (block,) = without_pauses([Block(Samples(task, time, ["1"] * 5, ["cpu-clock"] * 5, bodies), [], [])])
        assert block.samples.time == ["0.5", "1.5", "2.5"]
        assert block.samples.task == ["1/1", "1/2", "1/2"]
