"""Compiles a small C program, and records it with the machine's perf."""

import subprocess
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "programs" / "hashes.c"


def line_of(comment):
    lines = SOURCE.read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))


def compile_program(path, *flags, source=SOURCE):
    options = ["-g", "-O1", "-fno-omit-frame-pointer", "-pthread", "-Wl,--build-id", *flags]
    subprocess.run(["cc", source, *options, "-o", path], check=True)
    return path


def record(program, *options, event="cpu-clock:u", period=250_000, threads=2, milliseconds=60):
    """The period is in nanoseconds. perf keeps a copy of the program under $HOME."""
    path, is_piped = program.parent / "perf.data", options[-2:] == ("-o", "-")
    # Events of BPF programs would make it wait for a second.
    command = ["perf", "record", "--no-bpf-event", "-e", event, "-c", str(period)]
    command += [*options, *([] if is_piped else ["-o", path]), "--", program, str(threads), str(milliseconds)]
    done = subprocess.run(command, check=True, capture_output=True)
    if is_piped:
        path.write_bytes(done.stdout)
    return path


def perf_script(path, *options):
    command = ["perf", "script", "-i", path, *options]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
