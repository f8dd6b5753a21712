"""The attributes that say where a record belongs. Of several, the first that it has counts."""

from collections.abc import Iterable, Mapping

RANK = "mpi.rank"
THREADS = ("omp.thread.id", "pthread.id")
STACKS = ("source.function#callpath.address", "callpath.regname")

KERNELS = ("cupti.kernel.name", "rocm.kernel.name")
ACTIVITIES = ("cupti.activity.kind", "rocm.activity")

SAMPLE = "cali.sampler.pc"
FUNCTION, MODULE = f"source.function#{SAMPLE}", f"module#{SAMPLE}"
LOCATION, FILE, LINE = f"sourceloc#{SAMPLE}", f"source.file#{SAMPLE}", f"source.line#{SAMPLE}"

CHANNEL = "spot.channel"
ENDED = "event.end"
"""Our own, for `event.end#NAME`. Its value is the name."""

WORLD_SIZES = ("mpi.world.size", "jobsize")
PROGRAMS = ("executable", "executablepath", "cmdline")
FREQUENCY = "sample.frequency"

TAGS = frozenset(
    [
        *(RANK, *THREADS, *KERNELS, *ACTIVITIES, SAMPLE, FUNCTION, MODULE, LOCATION, FILE, LINE),
        *(CHANNEL, ENDED, *WORLD_SIZES, *PROGRAMS, FREQUENCY),
    ]
)


def first_of(names: Iterable[str], fields: Mapping[str, str]) -> str:
    return next((fields[name] for name in names if fields.get(name)), "")


def whole_number(text: str) -> int:
    """0 if it is none."""
    return int(text) if text.isdecimal() and len(text) < 10 else 0
