"""The results of analysis. Their fields are those of the JSON, which docs/reference/json.md describes.

An unknown value is None. A row with `folded` above 0 stands for that many rows that a limit cut.
"""

from typing import Literal

from msgspec import Struct

from whystall.profile import Basis, ProfileWarning, Tuning


class Counts(Struct, frozen=True):
    warp_instructions: int | None = None
    threads_reached: int | None = None
    thread_instructions: int | None = None
    global_requests: int | None = None
    global_sectors: int | None = None
    global_sectors_ideal: int | None = None
    shared_requests: int | None = None
    shared_wavefronts: int | None = None
    shared_wavefronts_ideal: int | None = None
    divergent_branches: int | None = None
    dram_bytes: int | None = None
    latency: int | None = None
    exposed_latency: int | None = None
    samples: int | None = None


class Place(Struct, frozen=True):
    """A line, or a function that has no lines, with its share of a cause or of a subject."""

    file: str | None
    line: int | None
    function: str | None
    share: float
    folded: int = 0


class Wait(Struct, frozen=True):
    """Another line that a line waits for."""

    file: str | None
    line: int | None
    function: str | None
    share: float
    """This is a share of all the subject's samples."""
    operation: str
    text: str | None = None
    folded: int = 0


class Line(Struct, frozen=True):
    file: str | None
    line: int | None
    function: str | None
    share: float
    blamed_share: float | None
    counts: Counts
    causes: dict[str, float]
    """These are the fractions of this line's share that each cause has, largest first."""
    text: str | None = None
    waits_for: list[Wait] = []
    folded: int = 0


class Cause(Struct, frozen=True):
    id: str
    parent: str | None
    title: str
    share: float | None
    seconds: float | None
    basis: Basis
    lines: list[Place]
    of_parent: float | None = None
    indicator: bool = False
    value: float | None = None
    unit: str | None = None
    detail: str | None = None
    category: int | None = None
    over_threshold: bool | None = None
    functions: list[Place] = []
    folded: int = 0


class Limit(Struct, frozen=True):
    resource: str
    utilization: float


class Occupancy(Struct, frozen=True):
    achieved: float | None
    possible: float | None
    limited_by: str | None


class Roofline(Struct, frozen=True):
    precision: str
    operations: float
    intensity: float
    """This counts the operations for each byte of DRAM's traffic."""
    achieved: float
    roof: float
    """This intensity allows no higher rate. Like `achieved` and `peak`, it is in operations a second."""
    peak: float
    bandwidth: float
    """This is DRAM's peak, in bytes a second."""


class DutyCycle(Struct, frozen=True):
    gated: float | None
    ungated: float | None
    pipe_a: float | None = None


class Breakdown(Struct, frozen=True):
    """The tree of causes of one launch, thread, function or interval."""

    name: str | None
    seconds: float | None
    shares: dict[str, float | None]
    bottleneck: list[str]
    weight: float | None = None
    """This is its share of the subject's slots."""
    start: float | None = None
    end: float | None = None
    duty_cycle: DutyCycle | None = None
    folded: int = 0


class EventCount(Struct, frozen=True):
    name: str
    count: float | None
    unit: str | None
    running: float | None
    error: float | None


class Call(Struct, frozen=True):
    """A step on a path of calls, and the part of the subject that goes through it."""

    function: str
    call_file: str | None
    call_line: int | None
    share: float
    is_estimated: bool = False
    """The input does not say how much cost, if any, took the path up to here."""


class FunctionSpread(Struct, frozen=True):
    """How a function's exclusive cost varies across a population, in the unit of `line_metric`."""

    function: str
    min: float
    mean: float
    max: float
    stddev: float
    cv: float | None


class Population(Struct, frozen=True):
    """The ranks, threads or other members that a program's statistics are across."""

    name: str
    """This is a plural noun, such as "ranks"."""
    per: str | None
    """The tracks with one value of this label were summed into a member. With None, each is one track."""
    count: int
    tracks_left_out: int
    functions: list[FunctionSpread]


class SteadyGain(Struct, frozen=True):
    """What a fix would save after a timeline's warm-up, as fractions of the time after it."""

    expected: float | None
    at_most: float | None


class Gain(Struct, frozen=True):
    """What a fix would save, as fractions of the subject's time."""

    expected: float | None
    at_most: float | None
    method: Literal["replayed", "estimated"] = "estimated"
    """A replayed gain comes from timing the simulated kernel again with the fault removed."""
    steady: SteadyGain | None = None

    @property
    def headline(self) -> "Gain | SteadyGain":
        """A longer run repeats only what follows the warm-up, so that gain is the one to act on."""
        return self.steady or self


class Together(Struct, frozen=True):
    """What the best fixes would save if all were made, and what would limit the kernel then."""

    rules: list[str]
    gain: float
    bottleneck: str
    """This is the id of the cause that would be the largest."""
    limit: Limit
    summary: str
    """This says the last two in words."""
    shares_after: dict[str, float]


class Finding(Struct, frozen=True):
    rule: str
    title: str
    cause: str | None
    file: str | None
    line: int | None
    evidence: str
    fix: str
    gain: Gain
    text: str | None = None
    function: str | None = None
    start: float | None = None
    end: float | None = None
    """On a timeline, the worst stretch of the problem lies between these seconds."""
    shares_after: dict[str, float] | None = None
    """For a replayed kernel: the shares that the causes of levels 1 and 2 would have after this fix alone."""


class RuleTotal(Struct, frozen=True):
    """What one rule's fix would save if it were made in every kernel that has the finding."""

    rule: str
    title: str
    gain: float
    """This is a fraction of the time of all the kernels."""
    kernels: list[str]
    """These are short names. The kernel that would save most comes first."""


class KernelTime(Struct, frozen=True, kw_only=True):
    """A kernel on a timeline, with all its launches."""

    name: str
    short_name: str
    launches: int
    seconds: float
    share: float
    """This is of the elapsed time, and leaves out what ran beside a kernel that had started sooner."""
    summary: str | None = None
    finding: Finding | None = None
    """This and the summary are from the kernel's own report. The gain is of the timeline's time."""
    folded: int = 0


class Subject(Struct, frozen=True, kw_only=True):
    name: str
    short_name: str
    kind: Literal["kernel", "program", "timeline"] = "kernel"
    device: str | None
    basis: Literal["measured", "simulated"]
    launches: int | None
    seconds: float | None
    seconds_error: float | None = None
    seconds_range: tuple[float, float] | None = None
    """A simulated kernel's time on real hardware lies in this range in about four cases of five."""
    caches: Literal["flushed", "warm"] | None = None
    """For a simulated kernel: whether L2 was emptied before each launch, or kept what the last one left."""
    cycles: int | None
    share: float | None
    """This is its share of the time of all the subjects."""
    core_share: float | None = None
    """On a hybrid CPU, this part of `seconds` was spent on the subject's kind of core."""
    summary: str = ""
    shares_of: str = "pipeline slots"
    """This names the whole that the causes divide."""
    causes: list[Cause] = []
    bottleneck: list[str] = []
    limit: Limit | None = None
    utilization: dict[str, float | None] = {}
    occupancy: Occupancy | None = None
    roofline: Roofline | None = None
    duty_cycle: DutyCycle | None = None
    completed_per_cycle: list[int] | None = None
    instruction_mix: dict[str, int] | None = None
    watts: float | None = None
    functions: list[Breakdown] = []
    tracks: list[Breakdown] = []
    timeline: list[Breakdown] = []
    phases: list[Breakdown] = []
    cpu_model: str | None = None
    instructions_per_cycle: float | None = None
    events: list[EventCount] = []
    counts: Counts = Counts()
    line_metric: str | None = None
    lines: list[Line] = []
    hot_functions: list[Place] = []
    hot_path: list[Call] = []
    launched_from: list[Place] = []
    """These lines of a script launch the kernel. Each has its share of the kernel's time."""
    population: Population | None = None
    kernels: list[KernelTime] = []
    record_command: str | None = None
    """This records the kernels that dominate a timeline."""
    findings: list[Finding] = []
    more_findings: int = 0
    """A limit cut this many. Gains do not add up, so no row stands for them."""
    together: Together | None = None
    folded: int = 0


class Report(Struct, frozen=True, kw_only=True):
    schema: int = 1
    warnings: list[ProfileWarning]
    subjects: list[Subject]
    gpus: list[Subject] = []
    """These are the timelines of an input whose subjects are kernels, as those of a simulation are."""
    rule_totals: list[RuleTotal] = []
    tunings: list[Tuning] = []
    more_tunings: int = 0
