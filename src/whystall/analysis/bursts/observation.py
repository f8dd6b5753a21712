"""What the tracer saw of a run. It imports little, since the tracer must start quickly."""

from enum import StrEnum, auto

from msgspec import Struct, field


class Trigger(StrEnum):
    """What started a burst."""

    CLOCK = auto()
    """Such bursts start where the program spends its time, so only they are a fair sample of it."""
    PAGE_FAULT = auto()
    MAPPING = auto()
    """The thread had just been given memory by the kernel."""


class Site(Struct, frozen=True, array_like=True):
    """One instruction of the program."""

    module: str
    offset: int
    """This is its place in the module's file. Code without a file has an empty module, and its address."""
    code: bytes


class Burst(Struct, array_like=True):
    """A stretch of one thread's instructions, in the order in which they ran."""

    process: int
    thread: int
    sites: list[int]
    """These are positions in `Observation.sites`."""
    addresses: list[int]
    """Each step has one address for each of its instruction's accesses."""
    trigger: Trigger = Trigger.CLOCK
    mapping: tuple[int, int] = (0, 0)
    """After a mapping, these are its address and size."""
    has_company: bool = True
    """Another thread of its process was running too, or waited only for a CPU."""


class Process(Struct):
    """What the kernel last said of a process."""

    page_faults: int = 0
    peak_bytes: int = 0
    huge_page_share: float = 0
    """This part of its anonymous memory was on huge pages."""
    cpu_seconds: float = 0
    stepping_seconds: float = 0
    """This part of its CPU time went to the bursts."""
    earlier_seconds: float = 0
    """This part of its CPU time came before the recording."""
    cpus: int = 1
    """It may run on this many CPUs."""
    site_at: dict[int, int] = field(default_factory=dict)
    """These are the sites that it was seen to run, by their addresses in its memory."""


class Observation(Struct):
    machine: str
    """This names the instruction set, as `uname -m` does."""
    sites: list[Site] = field(default_factory=list)
    bursts: list[Burst] = field(default_factory=list)
    processes: dict[int, Process] = field(default_factory=dict)
    pauses: dict[int, list[float]] = field(default_factory=dict)
    """For each thread, these are the times at which it was stopped and let go, on the monotonic clock."""
    module_times: dict[str, int] = field(default_factory=dict)
    """Each module had last been changed at this time, in nanoseconds."""
    watched_seconds: float = 0
    running_seconds: float = 0
    """For this part of the watched time, some thread ran or waited only for a CPU."""
    unhindered_seconds: float = 0
    """The run would have lasted at most so long, had it never waited for a CPU."""
    wanted_cpu_seconds: float = 0
    """On an idle machine, the threads that were ready to run would have had so much CPU time."""
    given_cpu_seconds: float = 0
    refusal: str = ""
    """This says why a thread that ran could not be stepped."""
    refusals: int = 0
    """So many bursts were not taken for such a reason."""
    ends: dict[int, int] = field(default_factory=dict)
    """Each of these threads was stepped, and had ended before the burst at this position was taken."""
