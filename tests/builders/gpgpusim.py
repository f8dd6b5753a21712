"""Writes what GPGPU-Sim writes, for a GPU of 2 SMs with 2 schedulers each at 1000 MHz."""

from collections import Counter
from dataclasses import dataclass, field

HEADER = (
    "kernel line : count latency dram_traffic smem_bk_conflicts smem_warp gmem_access_generated gmem_warp "
    "exposed_latency warp_divergence\n"
)
OPTIONS = {
    "gpgpu_n_clusters": 2,
    "gpgpu_n_cores_per_cluster": 1,
    "gpgpu_num_sched_per_core": 2,
    "gpgpu_shader_core_pipeline": "2048:32",
    "gpgpu_shader_cta": 32,
    "gpgpu_shader_registers": 65536,
    "gpgpu_clock_domains": "1000.0:1000.0:1000.0:850.0",
    "gpgpu_coalesce_arch": 70,
    "gpgpu_dram_buswidth": 16,
    "gpgpu_dram_burst_length": 2,
    "gpgpu_n_mem_per_ctrlr": 1,
    "gpgpu_kernel_launch_latency": 5000,
    "enable_ptx_file_line_stats": 1,
    "ptx_line_stats_filename": "gpgpu_inst_stats.txt",
    "power_simulation_enabled": 0,
}


@dataclass
class Launch:
    """With its own values, which the log adds up."""

    name: str = "_Z4copyPf"
    cycles: int = 5100
    bins: dict = field(default_factory=lambda: {"W32": 40, "W0_Idle": 20, "W0_Scoreboard": 100, "Stall": 40})
    without_lanes: int = 0
    dual: int = 0
    dram_reads: int = 0
    dram_writes: int = 0


def _signed(count):
    return (count + 2**31) % 2**32 - 2**31


def log(*launches, ending="GPGPU-Sim: *** exit detected ***\n", **options):
    text = "\n\n        *** GPGPU-Sim Simulator Version 4.2.0  [build ours] ***\n\n"
    text += "".join(f"-{name} {value:>20} # help\n" for name, value in (OPTIONS | options).items())
    total, lanes = Counter(), range(1, 33)
    for launch in launches:
        issued = sum(launch.bins.get(f"W{n}", 0) for n in lanes) + launch.without_lanes
        total.update(launch.bins, cycles=launch.cycles, issued=issued, dual=launch.dual)
        total.update(reads=launch.dram_reads, writes=launch.dram_writes)
        names = ["Stall", "W0_Idle", "W0_Scoreboard", *(f"W{n}" for n in lanes)]
        bins = "\t".join(f"{name}:{_signed(total[name])}" for name in names)
        for name in launch.name.split():
            text += pushed(name) + f"GPGPU-Sim uArch: Shader 0 bind to kernel 1 '{name}'\n"
            text += "GPGPU-Sim uArch: CTA/core = 8, limited by: threads\n"
        text += f"""kernel_name = {launch.name}
kernel_launch_uid = 1
gpu_sim_cycle = {launch.cycles}
gpu_tot_sim_cycle = {total["cycles"]}
gpu_tot_sim_insn = {sum(n * total[f"W{n}"] for n in lanes)}
gpu_occupancy = 50.0000%
gpgpu_n_tot_w_icount = {total["issued"]}
Warp Occupancy Distribution:
{bins}
single_issue_nums: WS0:{_signed(total["issued"] - 2 * total["dual"])}\tWS1:0
dual_issue_nums: WS0:{total["dual"]}\tWS1:0
total dram reads = {total["reads"]}
total dram writes = {total["writes"]}
"""
    return text + ending


def pushed(name):
    return f"GPGPU-Sim PTX: pushing kernel '{name}' to stream 0, gridDim= (8,4,1) blockDim = (256,1,1) \n"


def power(*kernels):
    """Each is a name, watts and PIPE_A."""
    return "".join(
        f"kernel_name = {name} \nkernel_launch_uid = 1 \n\nKernel Average Power Data:\n"
        f"kernel_avg_power = {watts}\ngpu_avg_PIPEP, = 9\ngpu_avg_PIPE_A, = {duty}\n\n"
        for name, watts, duty in kernels
    )


def ptx_and_lines(body):
    """Each instruction of the PTX ends with `// COLUMN=COUNT ...`, from which the per-line file is made."""
    ptx, lines = f".version 8.1\n.target sm_70\n.address_size 64\n{body}", HEADER
    for number, line in enumerate(ptx.split("\n"), 1):
        if counts := dict(pair.split("=") for pair in line.partition("//")[2].split()):
            lines += f"app.ptx {number} : {' '.join(counts.get(name, '0') for name in HEADER.split()[3:])} \n"
    return ptx, lines


def write_run(folder, log=None, body=None, power=None):
    ptx, lines = ptx_and_lines(body) if body else (None, None)
    files = {"sim.log": log, "app.ptx": ptx, "gpgpu_inst_stats.txt": lines, "power.log": power}
    for name, text in files.items():
        if text:
            (folder / name).write_text(text)
    return folder
