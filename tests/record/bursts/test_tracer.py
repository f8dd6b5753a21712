"""The tracer must never change what a program does. Here it takes all the bursts that it can."""

import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest

from whystall.analysis.bursts.observation import Observation
from whystall.record.bursts.reading import tracer_command
from whystall.record.bursts.threads import descendants
from whystall.record.bursts.tracer import Tracer, allowance, time_to_afford_looks

pytestmark = pytest.mark.skipif(
    not (shutil.which("perf") and shutil.which("cc") and platform.machine() == "x86_64"),
    reason="needs perf and cc on x86-64",
)
CASES = Path(__file__).parents[3] / "benchmarks/cpu/tuning"
RECORD = (sys.executable, "-m", "whystall", "record", "cpu", "-f", "json", "--perf", "--no-bpf-event")


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    program = tmp_path_factory.mktemp("subject") / "subject"
    subprocess.run(
        ["cc", "-g", "-O1", "-pthread", Path(__file__).with_name("subject.c"), "-o", program], check=True
    )
    return program


def traced(*command, before=(), share=1000):
    """A shell stands in for perf, which the tracer leaves alone."""
    words = [
        *before,
        *tracer_command(Path("run").absolute(), None, share),
        "sh",
        "-c",
        '"$@"; exit $?',
        "-",
        *command,
    ]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return msgspec.msgpack.decode(Path(".run.bursts").read_bytes(), type=Observation)


@pytest.mark.parametrize("name", ["blocking", "signals", "traps", "masks", "children"])
def test_a_program_that_is_stepped_notices_nothing(subject, name):
    # On a busy machine, a program may end before the tracer gets a turn.
    assert any(traced(subject, name).bursts for _ in range(10))


@pytest.mark.slow
def test_threads_that_live_for_a_millisecond_are_stepped():
    subprocess.run(["cc", "-O2", "-pthread", CASES / "short_threads.c", "-o", "short"], check=True)
    seen = traced("./short", share=1)
    assert len({each.thread for each in seen.bursts if each.thread != each.process} & seen.ends.keys()) >= 3
    assert not seen.refusal


@pytest.mark.parametrize(("name", "reason"), [("debugged", "a debugger"), ("ignoring", "SIGTRAP")])
def test_a_program_that_cannot_be_stepped_is_left_alone(subject, name, reason):
    assert reason in traced(subject, name).refusal


@pytest.mark.slow
def test_the_wait_for_a_cpu_that_another_program_has_is_seen():
    on_one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable, "-c"]
    with subprocess.Popen([*on_one_cpu, "while True: pass"]) as rival:
        try:
            seen = traced(*on_one_cpu, "import time\nwhile time.process_time() < 0.5: pass", share=0.1)
        finally:
            rival.kill()
    assert 0.3 < seen.given_cpu_seconds < 0.7 * seen.wanted_cpu_seconds


@pytest.mark.slow
def test_processes_that_are_seen_only_once_do_not_pass_for_waiting_ones(monkeypatch):
    monkeypatch.setattr(Tracer, "_take", lambda *_: None)
    observation, script = Observation(platform.machine()), "(echo; while :; do :; done) & read x; kill $!"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        tracer = Tracer(observation, shell.pid, 0, share=1)
        tracer.look()
        at_first = observation.wanted_cpu_seconds
        tracer.look()
    assert at_first == 0 < observation.wanted_cpu_seconds


@pytest.mark.slow
def test_a_refused_ptrace_leaves_a_report_and_a_warning(subject):
    done = subprocess.run([subject, *RECORD, subject, "plain"], capture_output=True, check=True)
    document = json.loads(done.stdout)
    (warning,) = [each["message"] for each in document["warnings"] if each["code"] == "no-bursts"]
    assert "ptrace was refused" in warning
    assert document["subjects"][0]["lines"][0]["function"] == "spin"


@pytest.mark.parametrize(("script", "status"), [("exit 5", 5), ("kill -TERM $$", -signal.SIGTERM)])
def test_the_tracer_ends_as_perf_does(script, status):
    command = [*tracer_command(Path("run"), None, 1), "sh", "-c", script]
    assert subprocess.run(command, check=False).returncode == status


def test_bursts_take_under_a_tenth_of_ten_seconds():
    assert 0.1 < allowance(0.1) < allowance(10) < 0.05 * 10
    assert time_to_afford_looks(0.07, cpus=1) > 10


@pytest.mark.slow
def test_a_running_process_outlives_a_recorder_that_is_killed(subject):
    with subprocess.Popen([subject, "until_signal"], stdout=subprocess.PIPE) as program:
        try:
            program.stdout.readline()
            status = Path(f"/proc/{program.pid}/status")
            with subprocess.Popen([*RECORD, "--pid", str(program.pid)], start_new_session=True) as recorder:
                deadline = time.monotonic() + 60
                while "tracing stop" not in status.read_text() and time.monotonic() < deadline:
                    time.sleep(0.001)
                # This is what `pkill -9 -f whystall` would hit, with the whole process group.
                family = [process for process, _ in descendants(recorder.pid)]
                named = [each for each in family if b"whystall" in Path(f"/proc/{each}/cmdline").read_bytes()]
                for process in named:
                    os.kill(process, signal.SIGKILL)
                os.killpg(recorder.pid, signal.SIGKILL)
            assert time.monotonic() < deadline
            assert len(family) - len(named) == 1
            program.send_signal(signal.SIGUSR1)
            assert program.wait(60) == 0
        finally:
            program.kill()


@pytest.mark.slow
def test_no_bursts_turns_it_off(subject):
    done = subprocess.run(
        [subject, *RECORD, "--no-bursts", subject, "plain"], capture_output=True, check=True
    )
    document = json.loads(done.stdout)
    assert "no-bursts" not in {each["code"] for each in document["warnings"]}
    assert "modelled" not in {each["basis"] for each in document["subjects"][0]["causes"]}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fp_chain", "branch_random", "page_faults", "power_of_two"])
def test_the_first_finding_of_a_real_run_is_its_fault(name, as_json):
    lines = (CASES / f"{name}.c").read_text().splitlines()
    subprocess.run(["cc", "-O2", "-g", CASES / f"{name}.c", "-o", name], check=True)
    done = subprocess.run([*RECORD, "--no-source", f"./{name}"], capture_output=True, check=True)
    (recorded,) = json.loads(done.stdout)["subjects"]
    first = recorded["findings"][0]
    assert (first["rule"], "HOT" in lines[first["line"] - 1]) == (lines[0].removeprefix("// Rule: "), True)
    assert as_json(f"{name}.whystall", "--no-source")["subjects"] == [recorded]
