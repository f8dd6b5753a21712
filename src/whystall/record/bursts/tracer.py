"""Starts perf, and takes bursts of the program that it records.

    python -m whystall.record.bursts.tracer FILE PID SHARE PERF...

PID is a running process to watch, or 0 for all that perf starts. SHARE scales the time that bursts may take.
The observation goes to FILE, and the exit status is perf's.

This is a process of its own for two reasons. Many systems let a process trace only its descendants. And a
thread whose tracer dies in mid-step dies too. So the tracer leaves the terminal's process group, blocks all
signals, takes a name of its own, and ends only between bursts.
"""

import ctypes
import math
import os
import platform
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

import msgspec

from whystall.analysis.bursts.observation import Burst, Observation, Process, Trigger
from whystall.record.bursts import threads
from whystall.record.bursts.stepping import RefusedError, Stepper
from whystall.record.bursts.threads import Thread
from whystall.symbols.instructions import instruction_set

# A burst goes on while it meets instructions that were seen less often than this. In known code it is short,
# and only adds addresses.
_ENOUGH_VISITS, _VISITS_OF_NEW_CODE = 120, 8
_STEPS_TO_RECOGNIZE, _MIN_STEPS, _MAX_STEPS = 5, 24, 400
# Known code gets only these parts of the allowance, so that some is left when the program moves on.
_PART_FOR_REPEATS, _PART_FOR_SHORT_BURSTS = 0.7, 0.85
_MAX_STEPS_AFTER_MAPPING = 200
_MAX_STEPS_IN_ALL = 400_000
# A `rep` instruction traps after each element.
_MAX_REPEATS = 4

_TIMEOUTS = {Trigger.CLOCK: 0.02, Trigger.PAGE_FAULT: 0.005, Trigger.MAPPING: 0.12}
_MIN_FAULTS_A_SECOND = 10_000
_MAX_WAITS_FOR_MAPPINGS, _MAX_TRIES_OF_SHORT_THREADS = 8, 6
_MAX_PAUSE_IN_SLEEP, _MAX_SLOWDOWN = 0.05, 8
_SET_SIGNAL_AT_PARENTS_DEATH = 1
_TITLE = b"burst-tracer"
_ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}


def allowance(progress: float) -> float:
    """Give the CPU seconds, ours and the kernel's, that bursts may take of so long a run: 0.5 of 10."""
    return 0.42 * progress / (progress + 0.3) + 0.009 * progress


def time_to_afford_looks(cost: float, cpus: int) -> float:
    """Give the length of the run that allows so many CPU seconds for looks: on each CPU, 0.06 of 10."""
    return (cost / cpus - 0.03) / 0.003


def interval(progress: float) -> float:
    """Give the seconds between two looks. They grow, but a late phase of a long run is still seen."""
    return max(0.008, min(progress / 20, 0.1 + progress / 200))


class Tracer:
    def __init__(self, observation: Observation, perf: int, pid: int, share: float) -> None:
        instructions = instruction_set(observation.machine)
        assert instructions
        self._observation, self._perf, self._pid, self._share = observation, perf, pid, share
        self._stepper = Stepper(instructions, observation)
        self._visits = Counter[int]()
        self._cpus = 1
        """The program's processes may use at least so many CPUs."""
        self._fault_counts: dict[Thread, int] = {}
        self._earlier_faults: dict[int, int] = {}
        self._last_turns: dict[Thread, float] = {}
        self._stepped: set[Thread] = set()
        """These have had a burst, and were not yet seen to end."""
        self._last_look = time.monotonic()
        self.progress = 0.0
        """The program has run for this many seconds, not counting sleep, waits for a CPU and bursts."""
        self._idle = 0.0
        """It has slept for so long. That counts only once it runs again, since perf's own end looks alike."""
        self.burst_seconds = 0.0
        """Bursts have taken so much of this process's own CPU time."""
        self._steps, self._waits_for_mappings, self._next_survey = 0, 0, 0.0

    @property
    def pause(self) -> float:
        """Give the seconds until the next look.

        They keep pace with a program that waits for a CPU, or else short bursts would use up the allowance.
        """
        slowdown = self._observation.running_seconds / (self.progress + interval(0))
        in_sleep = min(self._idle / 10, _MAX_PAUSE_IN_SLEEP)
        return max(interval(self.progress) * min(max(slowdown, 1), _MAX_SLOWDOWN), in_sleep)

    def look(self) -> None:
        """See what the program did since the last look, and take a burst if the allowance covers it."""
        elapsed = time.monotonic() - self._last_look
        family = {p: own for p, own in threads.descendants(self._pid or self._perf) if p != self._perf}
        # perf's child waits while perf sets up, which is no sleep of the program's.
        family = {p: own for p, own in family.items() if not threads.is_perfs_waiting_child(p)}
        # What a process has used is known only from its second look on.
        known = family.keys() & self._observation.processes.keys()
        worked = sum(map(self._cpu_seconds_since, family))
        self.progress += min(elapsed, worked)
        running, faulting = [], []
        for thread in (thread for own in family.values() for thread in own):
            is_running, faults = thread.activity()
            new_faults, self._fault_counts[thread] = faults - self._fault_counts.get(thread, 0), faults
            running += [thread] * is_running
            faulting += [thread] * (is_running and new_faults > _MIN_FAULTS_A_SECOND * min(elapsed, worked))
        self._last_look = time.monotonic()
        ready = sum(thread.process in known for thread in running)
        self._observation.wanted_cpu_seconds += elapsed * min(ready, self._cpus)
        self._observation.given_cpu_seconds += worked
        if not running:
            self._idle += elapsed * bool(self._observation.running_seconds)
            return
        self._observation.running_seconds += elapsed
        self._observation.watched_seconds += elapsed + self._idle
        self._observation.unhindered_seconds += min(elapsed, worked) + self._idle
        self._idle = 0
        thread = self._next_in_turn(running)
        # The survey takes longer than some threads live, so it comes second.
        if self.progress and self._may_step:
            self._look_at_code(thread, running)
        self._survey(thread.process, family[thread.process])
        if self.progress and self._may_step and thread in faulting:
            self._look_at_faults(thread)

    def _next_in_turn(self, running: Sequence[Thread]) -> Thread:
        """Chance chooses among new threads. If a team is started anew, any rule would meet one part of it."""
        thread = min(running, key=lambda each: (self._last_turns.get(each, 0), random.random()))
        self._last_turns[thread] = time.monotonic()
        return thread

    def _look_at_code(self, thread: Thread, running: Sequence[Thread]) -> None:
        own = [each for each in running if each.process == thread.process]

        def candidates() -> Iterator[Thread]:
            """If the thread ends before it is caught, try those that its process has started since."""
            yield thread
            for _ in range(_MAX_TRIES_OF_SHORT_THREADS):
                own[:] = [each for each in threads.threads_of(thread.process) if each.activity()[0]]
                if all(each in self._last_turns for each in own):
                    return
                yield self._next_in_turn(own)

        if burst := self._take(thread.process, candidates(), Trigger.CLOCK, self._knows_the_code):
            burst.has_company = len(own) > 1
            self._note_ends()
            self._stepped.add(Thread(burst.process, burst.thread))

    def _note_ends(self) -> None:
        ended = {thread for thread in self._stepped if thread.has_ended()}
        self._stepped -= ended
        self._observation.ends |= {thread.id: len(self._observation.bursts) - 1 for thread in ended}

    def _cpu_seconds_since(self, process: int) -> float:
        known = self._observation.processes.get(process)
        seconds = threads.cpu_seconds(process)
        if seconds is None:
            return 0
        if known is None:
            earlier = seconds if self._pid else 0
            self._observation.processes[process] = Process(cpu_seconds=seconds, earlier_seconds=earlier)
            self._earlier_faults[process] = threads.page_faults(process) if self._pid else 0
            return 0
        worked, known.cpu_seconds = seconds - known.cpu_seconds, seconds
        return max(worked, 0)

    def _survey(self, process: int, own: Sequence[Thread]) -> None:
        known = self._observation.processes.setdefault(process, Process())
        known.page_faults = max(
            known.page_faults, threads.page_faults(process) - self._earlier_faults.get(process, 0)
        )
        known.peak_bytes = max(known.peak_bytes, threads.peak_bytes(process))
        known.cpus = max(known.cpus, threads.usable_cpus(own))
        self._cpus = max(self._cpus, known.cpus)
        if (started := time.monotonic()) >= self._next_survey:
            share = threads.huge_page_share(process)
            known.huge_page_share = known.huge_page_share if share is None else share
            # This holds up the program's own mappings, so it gets a fiftieth of the time.
            self._next_survey = started + 50 * (time.monotonic() - started)

    def _look_at_faults(self, thread: Thread) -> None:
        """See which instruction touches fresh pages and, if they are given back, who asks for them again."""
        self._take(thread.process, [thread], Trigger.PAGE_FAULT, lambda _burst: True)
        known = self._observation.processes[thread.process]
        is_recycling = known.page_faults * os.sysconf("SC_PAGE_SIZE") > 1.5 * known.peak_bytes
        if is_recycling and self._waits_for_mappings < _MAX_WAITS_FOR_MAPPINGS:
            self._waits_for_mappings += 1
            self._take(
                thread.process,
                [thread],
                Trigger.MAPPING,
                lambda burst: len(burst.sites) >= _MAX_STEPS_AFTER_MAPPING,
            )

    def _take(
        self, process: int, candidates: Iterable[Thread], trigger: Trigger, is_enough: Callable[[Burst], bool]
    ) -> Burst | None:
        stepper, own_start = self._stepper, time.process_time()
        held_start, stepping_start = stepper.held_seconds, stepper.stepping_seconds
        try:
            burst = stepper.take(candidates, trigger, _TIMEOUTS[trigger], is_enough)
        except (RefusedError, OSError) as error:
            is_ours = isinstance(error, RefusedError)
            self._observation.refusal = str(error) if is_ours else f"ptrace failed ({error})"
            self._observation.refusals += 1
            burst = None
        self.burst_seconds += time.process_time() - own_start
        if burst:
            self._steps += len(burst.sites)
            self._visits.update(burst.sites if trigger is Trigger.CLOCK else ())
        self._last_look += stepper.held_seconds - held_start
        # The kernel's work on the steps counts as the process's time, but is not the program's.
        stepping = stepper.stepping_seconds - stepping_start
        known = self._observation.processes.setdefault(process, Process())
        known.cpu_seconds += stepping
        known.stepping_seconds += stepping
        return burst

    def _knows_the_code(self, burst: Burst) -> bool:
        steps = len(burst.sites)
        if steps > _MAX_REPEATS and len(set(burst.sites[-_MAX_REPEATS:])) == 1:
            return True
        if steps not in (_STEPS_TO_RECOGNIZE, _MIN_STEPS):
            return steps >= _MAX_STEPS
        # A rare path through a known loop does not call for a long burst.
        visits, used = median(self._visits[site] for site in burst.sites), self._used_allowance
        if steps == _STEPS_TO_RECOGNIZE:
            return visits >= _VISITS_OF_NEW_CODE and used > _PART_FOR_SHORT_BURSTS
        return visits >= (_ENOUGH_VISITS if used < _PART_FOR_REPEATS else _VISITS_OF_NEW_CODE)

    @property
    def _may_step(self) -> bool:
        return self._used_allowance < 1 and self._steps < _MAX_STEPS_IN_ALL

    @property
    def _used_allowance(self) -> float:
        cost = self.burst_seconds + self._stepper.stepping_seconds
        return cost / (self._share * allowance(self.progress) or math.inf)


def trace(perf: subprocess.Popen[bytes], observation: Observation, pid: int, share: float) -> None:
    """Take bursts until perf ends. After a signal, or the end of our parent, only wait for that."""
    tracer, parent, is_ending = Tracer(observation, perf.pid, pid, share), os.getppid(), False
    started, own_start, cpus = time.monotonic(), time.process_time(), len(os.sched_getaffinity(0))
    while perf.poll() is None:
        if not is_ending and os.getppid() != parent:
            is_ending = True
            # Nobody would read the recording. But perf ends a command that it started, which must go on.
            if pid:
                perf.send_signal(signal.SIGINT)
        if not is_ending:
            try:
                tracer.look()
            except Exception as error:
                # A mistake of ours must not cost the user the run.
                observation.refusal, is_ending = f"the tracer failed ({error!r})", True
                observation.refusals += len(observation.bursts)
        looking = time.process_time() - own_start - tracer.burst_seconds
        deadline = max(time.monotonic() + tracer.pause, started + time_to_afford_looks(looking, cpus))
        while (left := deadline - time.monotonic()) > 0 and perf.poll() is None:
            received = signal.sigtimedwait({signal.SIGCHLD, *_ENDING_SIGNALS}, left)
            if received and received.si_signo != signal.SIGCHLD:
                is_ending = True
                perf.send_signal(received.si_signo)


def _take_own_name() -> None:
    """Show as what we are, so that `pkill -9 -f whystall` or `killall -9 python` does not hit a burst."""
    with suppress(OSError):
        Path("/proc/self/comm").write_bytes(_TITLE)
        # Python has its own copy of the arguments.
        start, end = threads.own_arguments()
        ctypes.memmove(start, _TITLE[: end - start - 1].ljust(end - start, b"\0"), end - start)


def main(file: str, pid: str, share: str, *command: str) -> None:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    _take_own_name()
    prctl = ctypes.CDLL(None).prctl

    def prepare_perf() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        prctl(_SET_SIGNAL_AT_PARENTS_DEATH, ctypes.c_ulong(signal.SIGKILL))

    observation = Observation(platform.machine())
    with subprocess.Popen(command, close_fds=False, preexec_fn=prepare_perf) as perf:
        with suppress(OSError):
            os.setpgid(0, 0)
        trace(perf, observation, int(pid), float(share))
    with suppress(OSError):
        Path(file).write_bytes(msgspec.msgpack.encode(observation))
    if perf.returncode < 0:
        with suppress(OSError, ValueError):
            signal.signal(-perf.returncode, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-perf.returncode])
        signal.raise_signal(-perf.returncode)
    sys.exit(perf.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
