"""What to say about a file that no reader takes."""

import re
from collections.abc import Sequence

from whystall.inputs import Input

_KNOWN = {
    r"\A\s*\Z": "the file is empty but for blank space",
    r"\Aversion https://git-lfs": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`",
    r"\ANVIDIA Tegra Profiler Report": (
        "it is an Nsight Systems report, which has no stall data. "
        "Record with Nsight Compute: ncu --set full -o report PROGRAM"
    ),
    r"\A\s*<(!doctype )?html": "it is a web page. If it was downloaded, get the raw file",
    r"\A\x7fELF": "it is a program, not a profile. Profile it with `whystall record`",
    r"__global__ +void |^\.version [0-9.]+\s+\.target |^-kernel name = ": (
        "it is CUDA source, PTX or a trace. `whystall sim` runs it, and `-o FILE.whystall` saves its profile"
    ),
    r"ERR_NVGPUCTRPERM": (
        "it holds no results, because ncu was denied the GPU's counters (ERR_NVGPUCTRPERM). "
        "Run ncu as root, or ask the administrator to allow profiling"
    ),
    r"No kernels were profiled": "it holds no results: ncu profiled no kernels",
    r"^\s+(Section: |Metric Name {2,}Metric Unit)": (
        "it is ncu's text output. Record with `ncu -o report` or `ncu --csv --page raw`"
    ),
    r"^==(PROF|ERROR)==": "it holds ncu's messages but no table. Give the report that `ncu -o` wrote",
}


def refusal(file: Input, formats: Sequence[str]) -> str:
    if file.is_folder:
        if file.path and any(file.path.glob("*.hpcrun")):
            return "it holds HPCToolkit's raw measurements. Make a database of them with `hpcprof`"
        return "it is a folder with no meta.db, experiment.xml or OTF2 anchor file in it"
    head = file.head()
    for pattern, cause in _KNOWN.items():
        if re.search(pattern, head, re.IGNORECASE | re.MULTILINE):
            return cause
    return f"the format is not recognised. whystall reads {'; '.join(formats)}"
