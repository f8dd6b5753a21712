"""Rules and their gains, on launches whose figures are simple enough to check by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builders.cubins import compile_cubin, marked_line, offset_of
from tests.builders.launches import (
    ACTIVE,
    ELAPSED,
    REASONS,
    Launch,
    ceilings,
    issuing,
    samples,
    stalls,
    timing,
)
from tests.results import only
from whystall.formulas import Formula
from whystall.hardware.cause_model import cause_model
from whystall.hardware.rule import rules
from whystall.profile.vocabulary import term

SECTORS, WAVEFRONTS = "memory_l2_theoretical_sectors_global", "memory_l1_wavefronts_shared"
LONG = 1e6
"""Microseconds, beside which a launch's overhead is nothing."""


def requests(kind, count):
    return {f"l1tex__t_requests_pipe_lsu_mem_global_op_{kind}.sum": count}


def loads(count, sectors_each):
    return requests("ld", count) | {"l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum": count * sectors_each}


def pipe(name, percent):
    return {f"sm__pipe_{name}_cycles_active{ACTIVE}": percent}


def over_ideal(metric, ratio):
    return {metric: 10**7 * ratio, f"{metric}_ideal": 10**7}


def grid(blocks=10_000, threads=256, held=8, possible=100, **limits):
    """On 100 SMs, each of which holds `held` blocks."""
    limits = {"blocks": 32, "warps": 2048 // threads, "registers": 32, "shared_mem": 32} | limits
    return {f"launch__occupancy_limit_{name}": count for name, count in limits.items()} | {
        "launch__grid_size": blocks,
        "launch__block_size": threads,
        "launch__sm_count": 100,
        "launch__waves_per_multiprocessor": blocks / 100 / held,
        "sm__maximum_warps_per_active_cycle_pct": possible,
        f"sm__warps_active{ACTIVE}": possible * min(blocks / 100 / held, 0.9),
    }


def capability(major):
    return {
        "device__attribute_compute_capability_major": major,
        "device__attribute_compute_capability_minor": 0,
    }


def kernel(*changes, opcodes=None):
    """A healthy launch, but for the changes."""
    metrics = timing(LONG) | issuing(20) | stalls(misc=1) | ceilings(30, 30, 30, 30) | grid() | capability(8)
    metrics |= {
        "inst_executed": 10**8,
        "thread_inst_executed_true": 32 * 10**8,
        f"sm__issue_active{ELAPSED}": 20,
    }
    metrics |= over_ideal(SECTORS, 1) | over_ideal(WAVEFRONTS, 1) | pipe("alu", 10) | pipe("fma", 10)
    metrics |= loads(10**6, 8) | requests("st", 0) | requests("atom", 0) | requests("red", 0)
    for change in changes:
        metrics |= change
    return Launch(metrics=metrics, opcodes=opcodes or {"FFMA": 10**7, "IADD3": 9 * 10**7})


def findings(analyze, *launches):
    return {finding.rule: finding for finding in only(analyze(list(launches))).findings}


LOCAL = {"sass__inst_executed_local_loads": 10**7, "sass__inst_executed_local_stores": 0}
FOOTPRINT = {"profiler__replayer_bytes_mem_accessible.max": 10**6, "dram__bytes_read.sum": 10**8}
L2_READS = {"lts__t_sectors_srcunit_tex_op_read.sum": 10**7, "lts__t_sectors.sum": 10**7}
L2_HITS = {"lts__t_sector_hit_rate.pct": 95, "l1tex__t_sector_hit_rate.pct": 5, "dram__bytes_read.sum": 10**6}
STORES = requests("st", 10**6) | {
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": 5 * 10**6,
    "lts__t_sectors.sum": 10**7,
}
CONSUMER = {"device__attribute_single_to_double_precision_perf_ratio": 64}
TILED = {"FFMA": 75 * 10**6, "LDS": 15 * 10**6, "BAR": 10**7}

# The rule, a launch that has its problem, words of the finding, and the gain worked out by hand.
PROBLEMS = [
    ("uncoalesced-global", kernel(over_ideal(SECTORS, 4), ceilings(10, 40, 100, 20)), "4.0 times", 0.75, 0.8),
    ("bank-conflicts", kernel(over_ideal(WAVEFRONTS, 2), ceilings(10, 10, 80, 20)), "2.0 times", 0.5, 0.8),
    (
        "divergence",
        kernel({"thread_inst_executed_true": 8 * 10**8}, ceilings(10, 10, 10, 80)),
        "8.0 of 32",
        0.75,
        0.9,
    ),
    ("partial-warps", kernel(grid(threads=16), ceilings(10, 10, 10, 80)), "16 threads", 0.5, 1),
    (
        "low-occupancy",
        kernel(grid(held=2, possible=25, registers=2), stalls(wait=1)),
        "by registers",
        0.4,
        0.7,
    ),
    ("small-grid", kernel(grid(25), ceilings(5, 5, 5, 5)), "100 SMs", 0.75, 0.95),
    ("small-grid", kernel(grid(1000), timing(LONG, 0.7)), "1.25 waves", 0.1875, 0.7),
    ("register-spills", kernel(LOCAL, ceilings(10, 10, 10, 80)), "10% of the instructions", 0.1, 0.98),
    ("fp64-pipe", kernel(pipe("fp64", 80), CONSUMER, ceilings(10, 10, 10, 80)), "1/64", 0.75, 0.9),
    ("bandwidth-bound", kernel(ceilings(81, 30, 30, 30)), "DRAM runs at 81%", 0.1, 0.19),
    ("barrier-imbalance", kernel(grid(threads=1024, held=2), stalls(barrier=1)), "32 warps", 0.4, 0.7),
    (
        "narrow-loads",
        kernel(loads(10**6, 4), stalls(long_scoreboard=1), ceilings(45, 9, 9, 9)),
        "4.0 sec",
        0.5,
        0.55,
    ),
    ("memory-latency", kernel(stalls(long_scoreboard=1)), "80% of the slots", 0.4, 0.7),
    ("load-store-queue", kernel(stalls(lg_throttle=1), ceilings(5, 5, 100, 20)), "L1 100% busy", 0.75, 0.95),
    (
        "shared-memory-queue",
        kernel(
            stalls(mio_throttle=1), ceilings(5, 5, 100, 20), opcodes={"LDS": 5 * 10**7, "FFMA": 5 * 10**7}
        ),
        "50% of the instructions",
        0.75,
        0.9,
    ),
    ("cache-reuse", kernel(FOOTPRINT, ceilings(80, 20, 20, 10)), "100 MB from DRAM", 0.75, 0.98),
    ("cache-reuse", kernel(L2_READS, L2_HITS, ceilings(5, 80, 20, 10)), "320.0 MB from L2", 0.5, 0.95),
    ("repeated-stores", kernel(STORES, FOOTPRINT, ceilings(5, 80, 20, 10)), "stores 160.0 MB", 0.5, 0.98),
    ("slow-math", kernel(pipe("xu", 80), ceilings(10, 10, 10, 80)), "80% busy", 0.5, 0.9),
    ("math-pipe", kernel(pipe("alu", 80), ceilings(10, 10, 10, 80)), "ALU", 0.25, 0.9),
    ("math-pipe", kernel(pipe("tensor", 81), ceilings(10, 10, 10, 81)), "tensor", 0.1, 0.19),
    (
        "math-pipe",
        kernel({f"sm__issue_active{ELAPSED}": 80}, ceilings(10, 10, 10, 80)),
        "issue in 80%",
        0.25,
        0.9,
    ),
    ("dependency-chain", kernel(grid(possible=50), stalls(wait=1)), "Occupancy is 45%", 0.4, 0.7),
    (
        "contended-atomics",
        kernel(requests("red", 10**6), stalls(drain=1), ceilings(1, 5, 1, 1)),
        "1,000,000",
        0.775,
        0.99,
    ),
    (
        "contended-atomics",
        kernel(stalls(mio_throttle=1), opcodes={"ATOMS": 1, "MOV": 9}),
        "Shared atomics",
        0.4,
        0.7,
    ),
    ("memory-fences", kernel(stalls(membar=1), opcodes={"MEMBAR": 160_000}), "2.0 fence", 0.4, 0.7),
    ("store-drain", kernel(grid(10**6), stalls(drain=1)), "after 12 instructions", 0.6, 0.7),
    ("instruction-cache", kernel(stalls(no_instruction=1)), "1,250 instructions", 0.4, 0.7),
    ("uneven-blocks", kernel(grid(8000), timing(LONG, 0.5)), "idle for 50%", 0.5, 0.7),
    (
        "short-threads",
        kernel(grid(125_000), ceilings(10, 10, 80, 10), opcodes={"BAR": 10**7, "SHFL": 0, "MOV": 9 * 10**7}),
        "1.0 global loads",
        0.5,
        0.9,
    ),
    ("exposed-copies", kernel(stalls(long_scoreboard=1, misc=3), opcodes=TILED), "125 barriers", 0.2, 0.7),
    (
        "unused-tensor-cores",
        kernel(pipe("fma", 75), ceilings(5, 5, 10, 75), opcodes=TILED),
        "75% of the instructions",
        2 / 3,
        0.95,
    ),
]


@pytest.mark.parametrize(
    ("rule", "launch", "words", "expected", "at_most"), PROBLEMS, ids=[p[0] for p in PROBLEMS]
)
def test_each_problem_is_found_with_its_figures_and_gain(analyze, rule, launch, words, expected, at_most):
    finding = findings(analyze, launch)[rule]
    assert words in f"{finding.title} {finding.evidence}"
    assert finding.title
    assert finding.fix
    expected *= rules("nvidia")[rule].calibration
    if any(case.replay for case in rules("nvidia")[rule].case):
        # Beside the bound by resources, no fix leaves under 40% of the time that it is expected to leave.
        at_most = min(at_most, 1 - 0.4 * (1 - expected))
    assert (finding.gain.expected, finding.gain.at_most) == pytest.approx((expected, at_most), abs=0.002)


def test_every_rule_has_an_entry_in_problems():
    """Only the simulator knows a block's shared memory, so its tests have the one rule that needs that."""
    assert {problem[0] for problem in PROBLEMS} == rules("nvidia").keys() - {"padded-tiles"}


def test_a_healthy_kernel_gets_no_advice(analyze):
    assert findings(analyze, kernel()) == {}


@pytest.mark.parametrize("reason", REASONS)
def test_the_name_of_a_stall_alone_triggers_nothing(analyze, reason):
    assert findings(analyze, Launch(metrics=timing() | issuing(5) | stalls(**{reason: 99}))) == {}


def test_fp64_is_not_mistaken_for_texture_or_shared_memory(analyze):
    launch = kernel(stalls(tex_throttle=5, short_scoreboard=5), pipe("fp64", 70), CONSUMER)
    assert list(findings(analyze, launch)) == ["fp64-pipe"]


def test_a_full_dram_comes_first_and_other_findings_stay_below_it(analyze):
    launch = kernel(
        over_ideal(WAVEFRONTS, 16), grid(threads=1024, held=2), stalls(barrier=1), ceilings(dram=86, l1=40)
    )
    found = findings(analyze, launch)
    assert list(found) == ["bandwidth-bound", "barrier-imbalance", "bank-conflicts"]
    assert (found["bank-conflicts"].gain.expected, found["bank-conflicts"].gain.at_most) == (0, 0.14)


def test_a_fix_that_relieves_the_full_resource_comes_before_it(analyze):
    launch = kernel(over_ideal(SECTORS, 4), ceilings(dram=10, l1=98))
    assert list(findings(analyze, launch)) == ["uncoalesced-global", "bandwidth-bound"]


@pytest.mark.parametrize(("dram_bytes", "at_most"), [(32 * 10**7, 0.1), (96 * 10**7, 0.7)])
def test_coalescing_relieves_dram_only_if_dram_moves_the_excess(analyze, dram_bytes, at_most):
    launch = kernel(over_ideal(SECTORS, 4), ceilings(dram=90), {"dram__bytes.sum": dram_bytes})
    assert findings(analyze, launch)["uncoalesced-global"].gain.at_most == pytest.approx(at_most)


def test_one_busy_sm_is_not_a_bandwidth_ceiling(analyze):
    assert "bandwidth-bound" not in findings(analyze, kernel(grid(1), timing(LONG, 0.01), ceilings(l1=95)))


@pytest.mark.parametrize(("major", "is_offered"), [(7, False), (8, True)])
def test_asynchronous_copies_are_offered_from_ampere_on(analyze, major, is_offered):
    finding = findings(analyze, kernel(FOOTPRINT, ceilings(dram=80), capability(major)))["cache-reuse"]
    assert ("memcpy_async" in finding.fix) is is_offered


def test_a_gain_is_of_all_the_launches_time(analyze):
    slow = kernel(over_ideal(SECTORS, 4), ceilings(10, 40, 100, 20))
    finding = findings(analyze, slow, kernel(timing(3 * LONG)))["uncoalesced-global"]
    assert finding.evidence.startswith("In 1 of 2 launches: Warps touch 4.0 times")
    assert finding.gain.expected == pytest.approx(0.75 / 4, abs=0.001)
    assert findings(analyze, slow, kernel(timing(99 * LONG))) == {}
    longer = Launch(metrics=slow.metrics | timing(2 * LONG))
    assert findings(analyze, slow, longer)["uncoalesced-global"].evidence.startswith("In the longest of 2")


def test_the_overhead_of_a_launch_cannot_be_saved(analyze):
    found = findings(analyze, kernel(timing(4), grid(25), over_ideal(SECTORS, 4), ceilings(5, 5, 80, 5)))
    assert found["uncoalesced-global"].gain.expected == pytest.approx(0.75 / 2)


def test_but_batching_small_launches_saves_it(analyze):
    finding = findings(analyze, kernel(timing(4), grid(25), ceilings(5, 5, 5, 5)))["small-grid"]
    assert finding.gain.expected == pytest.approx(0.5 + 0.75 / 2)
    assert "fuse" in finding.fix


def test_coalescing_does_not_claim_the_traffic_of_spills(analyze):
    spills = {"memory_l2_theoretical_sectors_local": 96 * 10**7, "dram__bytes.sum": 10**10}
    launch = kernel(over_ideal(SECTORS, 4), spills, ceilings(40, 80, 40, 10))
    assert findings(analyze, launch)["uncoalesced-global"].gain.expected == pytest.approx(0.03, abs=0.001)


def test_a_few_atomics_change_no_diagnosis(analyze):
    assert list(findings(analyze, kernel(stalls(long_scoreboard=1), requests("red", 100)))) == [
        "memory-latency"
    ]


def atomics(sectors_each):
    """As many as the loads, which touch 8 sectors each."""
    sectors = {SECTORS: (8 + sectors_each) * 10**6, f"{SECTORS}_ideal": 8 * 10**6}
    return requests("red", 10**6) | sectors | {"l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": 0}


def test_contended_atomics_that_keep_l2_busy_are_not_taken_for_loads(analyze):
    histogram = kernel(
        atomics(8), L2_READS, L2_HITS, grid(300), stalls(long_scoreboard=1), ceilings(1, 65, 4, 1)
    )
    found = findings(analyze, histogram)
    assert list(found) == ["contended-atomics", "uncoalesced-global"]
    assert found["uncoalesced-global"].gain.expected == 0
    assert "a copy in shared memory" in found["contended-atomics"].fix


@pytest.mark.parametrize(
    ("sectors_each", "loads"), [(32, ceilings(1, 65, 4, 1)), (1, ceilings(45, 20, 10, 10))]
)
def test_atomics_that_are_scattered_or_leave_dram_busy_are_not_contended(analyze, sectors_each, loads):
    launch = kernel(atomics(sectors_each), stalls(long_scoreboard=1), loads)
    assert "contended-atomics" not in findings(analyze, launch)


def test_padding_is_not_offered_for_atomics(analyze):
    launch = kernel(over_ideal(WAVEFRONTS, 2), opcodes={"ATOMS": 10**7, "MOV": 9 * 10**7})
    launch.metrics |= {f"sass__inst_executed_shared_{kind}": 0 for kind in ("loads", "stores")}
    launch.metrics["smsp__inst_executed_op_shared_atom.sum"] = 10**7
    assert findings(analyze, launch)["bank-conflicts"].fix.startswith("Most accesses are atomics")


def test_a_last_wave_costs_no_more_than_the_time_that_sms_are_idle(analyze):
    def last_wave(active):
        occupancy = {f"sm__warps_active{ACTIVE}": 70}
        return findings(analyze, kernel(grid(1000), occupancy, timing(LONG, active))).get("small-grid")

    assert last_wave(0.9).gain.expected == pytest.approx(0.1, abs=0.001)
    assert last_wave(0.98) is None


def test_accesses_that_never_fill_the_queue_are_said_to_cost_issue_slots(analyze):
    busy = {f"sm__issue_active{ELAPSED}": 80, f"sm__inst_executed_pipe_lsu{ACTIVE}": 55}
    finding = findings(analyze, kernel(issuing(80), busy, ceilings(5, 5, 85, 80)))["load-store-queue"]
    assert finding.cause == "issued"
    assert "issue slots, of which 80% are in use" in finding.evidence


def test_the_fp64_rate_of_consumer_ampere(analyze):
    device = {
        "device__attribute_compute_capability_minor": 6,
        "device__attribute_single_to_double_precision_perf_ratio": 32,
    }
    assert "1/64" in findings(analyze, kernel(pipe("fp64", 70), device))["fp64-pipe"].evidence


def test_without_utilizations_the_gain_is_unknown(analyze):
    gain = findings(analyze, Launch(metrics=loads(100, 32)))["uncoalesced-global"].gain
    assert (gain.expected, gain.at_most) == (None, None)


def test_the_barriers_of_sums_over_a_block_are_not_mistaken_for_those_of_tiles(analyze):
    summing = kernel(stalls(long_scoreboard=1, misc=3), opcodes=TILED | {"SHFL": TILED["LDS"]})
    assert "exposed-copies" not in findings(analyze, summing)


def test_wide_loads_are_not_mistaken_for_scattered_ones(analyze):
    assert findings(analyze, Launch(metrics=loads(100, 16))) == {}


@pytest.mark.slow
def test_the_line_is_that_of_the_excess_and_not_of_the_stall(analyze):
    launch = kernel(stalls(lg_throttle=1), over_ideal(SECTORS, 4))
    launch.name, launch.cubin = "straight", compile_cubin("waits.cu", "-lineinfo")
    load, store = (offset_of(launch.cubin, "straight", opcode) for opcode in ("LDG", "STG"))
    launch.instructions = samples(lg_throttle={load: 10, store: 990})
    launch.instructions[SECTORS] = {load: 35 * 10**6, store: 5 * 10**6}
    launch.instructions[f"{SECTORS}_ideal"] = {load: 5 * 10**6, store: 5 * 10**6}
    finding = findings(analyze, launch, launch)["uncoalesced-global"]
    assert (finding.line, finding.cause) == (marked_line("waits.cu", "straight load"), "lg_throttle")
    assert finding.title == "Uncoalesced global loads"
    assert "7.0 times its need, and makes 100% of the excess" in finding.evidence
    assert f"stalls show mostly on line {marked_line('waits.cu', 'straight use')}" in finding.evidence
    assert "also needs the fix" not in finding.evidence

    launch.instructions[SECTORS][store] = 25 * 10**6
    evidence = findings(analyze, launch)["uncoalesced-global"].evidence
    assert f"also needs the fix on line {marked_line('waits.cu', 'straight use')}." in evidence


@pytest.mark.slow
def test_a_slow_division_is_traced_to_the_line_that_calls_it(analyze):
    launch = kernel(ceilings(10, 10, 10, 80))
    launch.name, launch.cubin = "divide", compile_cubin("lines.cu", "-lineinfo")
    call, inside = (offset_of(launch.cubin, "divide", opcode) for opcode in ("CALL", "RET"))
    launch.instructions = {"inst_executed": {0: 4 * 10**7, call: 10**7, inside: 5 * 10**7}}
    finding = findings(analyze, launch)["slow-math"]
    assert (finding.line, finding.gain.expected) == (
        marked_line("lines.cu", "division"),
        pytest.approx(0.5, abs=0.01),
    )


@pytest.mark.slow
@given(st.sampled_from(PROBLEMS), st.tuples(*[st.integers(0, 100)] * 4), st.floats(0.5, 1))
def test_gains_are_ordered_and_within_their_bounds(analyze, problem, loads, active):
    launch = Launch(
        metrics=problem[1].metrics | ceilings(*loads) | timing(50, active), opcodes=problem[1].opcodes
    )
    found = only(analyze([launch])).findings
    assert all(0 <= finding.gain.expected <= finding.gain.at_most <= 1 for finding in found)
    assert found == sorted(found, key=lambda finding: -finding.gain.expected)
    assert ("bandwidth-bound" in [finding.rule for finding in found]) is (max(loads[:3]) >= 80)


def test_rules_name_only_what_exists():
    model = cause_model("nvidia")
    causes = {node.id for node in model.cause}
    known = (
        model.define.keys()
        | {f"share.{cause}" for cause in causes}
        | {"cause_line", "number", "wasteful_argument"}
    )
    for name, rule in rules("nvidia").items():
        for case in rule.case:
            assert set(case.causes) <= causes, name
            assert case.leaves_at_least.keys() <= case.leaves.keys() <= model.ceilings.keys(), name
            templates = [case.title, *case.evidence, *case.fix]
            unknown = {phrase for template in templates for phrase in template.phrases}
            unknown -= {*model.phrases, "other_lines"}
            assert not unknown, f"{name} has an unknown phrase, or a figure without a format such as :.0f"
            formulas = [
                case.when,
                case.where or Formula("0"),
                case.hides or Formula("0"),
                *case.leaves.values(),
            ]
            for operand in {operand for part in formulas + templates for operand in part.names}:
                plain = operand.removeprefix("line.").removeprefix("all_lines.")
                plain = plain.removeprefix("loads.").removeprefix("stores.")
                assert plain in known or term(plain) or plain.startswith(("executed.", "blamed.")), (
                    name,
                    operand,
                )


def test_findings_that_a_limit_cuts_are_counted(command, save):
    path = save([kernel(over_ideal(SECTORS, 4), ceilings(l1=98))])
    assert "and 1 more finding" in command(path, "--limit", 1)


@pytest.mark.parametrize(("percent", "is_advised"), [(0, False), (0.07, False), (6, True)])
def test_a_trace_of_tensor_work_gets_no_advice_on_fragments(analyze, percent, is_advised):
    launch = kernel(over_ideal(SECTORS, 4), ceilings(30, 30, 90, 10), pipe("tensor", percent))
    (finding,) = (f for f in only(analyze([launch])).findings if f.rule == "uncoalesced-global")
    assert ("tensor cores" in finding.fix, "transpose" in finding.fix) == (is_advised, not is_advised)
