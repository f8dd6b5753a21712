from tests.builders.caliper import cali, spot, top_down
from tests.fuzz import use_bytes

run = use_bytes


def seeds():
    fractions = top_down(retiring=0.2, backend_bound=0.8, memory_bound=0.5, core_bound=0.1, ext_mem_bound=0.1)
    time, sample = "sum#time.duration.ns", {"source.function#cali.sampler.pc": "f", "stack": "a/b"}
    ranks = [("", {time: 5}), *(("main/a", {"mpi.rank": n, time: 70 + n, **fractions}) for n in range(2))]
    kernel = {"cupti.kernel.name": "k", "scale#cupti.activity.duration": 0.5}
    statistics = ("min", "max", "avg", "sum", "variance")
    texts = [
        cali(ranks, run={"cmdline": "[./a,b]"}),
        spot({"": [1, 2], "main": [8, 9], "main/a": [3]}, 2, statistics=statistics),
        cali([("main", {**sample, "sourceloc#cali.sampler.pc": "a.c:3", "count": 4}), ("main", kernel)]),
    ]
    return [text.encode() for text in texts]
