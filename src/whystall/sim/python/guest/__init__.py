"""The part of whystall that runs inside the user's Python process.

That interpreter may be another one, which has none of whystall's dependencies. So this package imports only
the standard library and itself, by relative names.

    simulator.py      sends requests to the simulator, through the stand-in for the driver
    hooks.py          calls a library's hooks when the user imports it
    launch_sites.py   tells the simulator which line made a launch, and which arrays were at hand
    benchmarks.py     gives modelled times to benchmarks and tuners
    cuda_strings.py   finds the lines of a CUDA string in the user's files
    *_hooks.py        have what is particular to one library, and files such as torch_*.py the rest of it
"""

import os

from . import hooks, launch_sites, simulator

_HOOKS = {
    "torch": "torch_hooks:simulate_cuda",
    "torch._dynamo.device_interface": "inductor_hooks:show_dynamo_the_device",
    "torch._inductor.config": "inductor_hooks:configure",
    "torch._inductor.cudagraph_trees": "inductor_hooks:run_without_graphs",
    "torch._inductor.utils": "inductor_hooks:time_without_profiler",
    "torch._inductor.compile_fx": "inductor_hooks:follow_compilation",
    "torch.utils.benchmark": "torch_timers:time_by_the_model",
    "torch.utils.cpp_extension": "extension_hooks:build_for_simulation",
    "triton": "triton_hooks:simulate_launches",
    "numba.cuda": "numba_hooks:load_ptx",
    "cupy_backends.cuda.api.runtime": "cupy_hooks:redirect_runtime",
    "cupy_backends.cuda.libs": "cupy_hooks:provide_libraries",
    "cupy": "cupy_hooks:simulate_kernels",
    "warp": "warp_hooks:simulate_launches",
}


def attach() -> None:
    """Send this process's GPU work to the simulator. The stand-ins must be loaded already."""
    # Triton's interpreter would run the kernels itself.
    os.environ.pop("TRITON_INTERPRET", None)
    # NVRTC would look for the cache of a real driver.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    simulator.check(simulator.runtime().cudaSetDevice(0))
    launch_sites.report_each_launch()
    hooks.install(_HOOKS)
