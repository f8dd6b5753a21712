from tests.builders.cube import Call, Metric, archive, cube, group, location, members, node
from tests.fuzz import use_bytes

TASK = Call("task", role="task")
CALLS = [Call("app", [Call("f", [TASK], line=3), Call("TASKS", [TASK], role="artificial")])]
TIME = Metric("time", {"app": [3, 4], "app;f": [2, 2], "app;f;task": [1, 0], "app;TASKS;task": [1, 0]})
CYCLES = Metric("PAPI_TOT_CYC", {"app": [9, 2**64 - 1]}, "EXCLUSIVE", "UINT64", "#")
STREAM = group(1, "GPU", location(1, kind="accelerator stream"), creator="MPI Rank 0")
FILES = members(CALLS, [TIME, CYCLES], system=node(0, "a", group(0, "MPI Rank 0", location(0)), STREAM))


def seeds():
    return [
        FILES["anchor.xml"],
        cube(CALLS, [TIME, CYCLES]),
        cube(CALLS, [TIME], dense=True),
        cube(CALLS, [TIME], order=">", compressed=True),
    ]


def run(data):
    """An anchor is put in an archive here, so that its length may change."""
    use_bytes(archive(FILES | {"anchor.xml": data}) if data.startswith(b"<") else data)
