"""What Score-P's two formats, Cube profiles and OTF2 traces, have in common."""

from whystall.profile import Kind
from whystall.profile.contexts import ContextsBuilder

TIME, VISITS = "time", "visits"
LINES_REMEDY = "A region has only the line of its definition. `perf record -g` finds the hot lines."
OF_NO_THREAD = "no single thread has their counts"


def add_call(contexts: ContextsBuilder, caller: int, region: str, file: str, line: int) -> int:
    # Score-P gives a library's name, such as MPI, as the file of its functions.
    if not line and file.isalnum():
        return contexts.node(caller, Kind.CALL, function=region, module=file)
    return contexts.node(caller, Kind.CALL, function=region, file=file, line=line if file else 0)
