"""Makes a traced thread stop at a point where that cannot disturb a system call.

ptrace's own way to stop a thread acts like a signal. If the thread has just entered `write` or `epoll_wait`,
the call returns early, and a look at /proc beforehand cannot rule that out. So we open a perf event that
fires only in the thread's own code, and have the kernel send the thread a signal when it does. A traced
thread stops for any signal, and the tracer then discards it. The signal is one that the program ignores, so
it does no harm even if the tracer is gone by then.
"""

import ctypes
import fcntl
import mmap
import os
import platform
import signal
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from whystall.analysis.bursts.observation import Trigger
from whystall.record.bursts.threads import has_signal

_PERF_EVENT_OPEN = {"x86_64": 298}
# These come from linux/perf_event.h and fcntl.h.
_SOFTWARE = 1
_EVENTS = {Trigger.CLOCK: 0, Trigger.PAGE_FAULT: 2, Trigger.MAPPING: 9}
_DISABLED, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR, _WATERMARK, _MMAP_DATA = (1 << n for n in (0, 5, 6, 14, 17))
_ENABLE, _ENABLE_FOR_SO_MANY = 0x2400, 0x2402
_SET_OWNER, _OWNER_IS_THREAD = 15, 0
_ATTRIBUTES = struct.Struct("IIQQQQQIIQ")
_MAPPING_RECORD = struct.Struct("16xQQ")

_CLOCK_PERIOD_NS = 100_000
_IGNORED_BY_DEFAULT = (signal.SIGURG, signal.SIGWINCH)
# The C library keeps this signal for itself, lets no thread block it, and drops any that it did not send.
LIBC_SIGNAL = 33

_libc = ctypes.CDLL(None, use_errno=True)


def harmless_signal(status: dict[str, str], trigger: Trigger) -> int | None:
    """Choose a signal that would reach a thread with this status, and do nothing there."""
    for number in _IGNORED_BY_DEFAULT:
        if not has_signal(status, "SigBlk", number) and not has_signal(status, "SigCgt", number):
            return number
    # `execve` maps memory too, and has removed the library's handler by then.
    is_handled = has_signal(status, "SigCgt", LIBC_SIGNAL) and trigger is not Trigger.MAPPING
    return LIBC_SIGNAL if is_handled and not has_signal(status, "SigBlk", LIBC_SIGNAL) else None


def is_held_by_libc(status: dict[str, str]) -> bool:
    """The C library blocks all signals, even its own, while a thread starts, ends or starts another."""
    return has_signal(status, "SigCgt", LIBC_SIGNAL) and has_signal(status, "SigBlk", LIBC_SIGNAL)


@contextmanager
def alarm(thread: int, trigger: Trigger, number: int) -> Iterator[Callable[[], tuple[int, int]]]:
    """Send the thread this signal at the trigger. What is yielded gives a mapping's address and size."""
    with ExitStack() as stack:
        event = _open_event(thread, trigger)
        stack.callback(os.close, event)
        fcntl.fcntl(event, _SET_OWNER, struct.pack("ii", _OWNER_IS_THREAD, thread))
        fcntl.fcntl(event, fcntl.F_SETSIG, number)
        fcntl.fcntl(event, fcntl.F_SETFL, os.O_ASYNC)
        if trigger is Trigger.MAPPING:
            # The buffer has a page of bookkeeping, and then the records.
            buffer = stack.enter_context(mmap.mmap(event, 2 * mmap.PAGESIZE))
            fcntl.ioctl(event, _ENABLE)
            yield lambda: _MAPPING_RECORD.unpack_from(buffer, mmap.PAGESIZE)
        else:
            fcntl.ioctl(event, _ENABLE_FOR_SO_MANY, 1)
            yield lambda: (0, 0)


def _open_event(thread: int, trigger: Trigger) -> int:
    flags = _DISABLED | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
    flags |= _WATERMARK | _MMAP_DATA if trigger is Trigger.MAPPING else 0
    period = _CLOCK_PERIOD_NS if trigger is Trigger.CLOCK else 1
    attributes = _ATTRIBUTES.pack(_SOFTWARE, _ATTRIBUTES.size, _EVENTS[trigger], period, 0, 0, flags, 1, 0, 0)
    call, any_cpu, no_group = ctypes.c_long(_PERF_EVENT_OPEN[platform.machine()]), -1, -1
    event: int = _libc.syscall(
        call, ctypes.create_string_buffer(attributes), thread, any_cpu, no_group, ctypes.c_long(0)
    )
    if event < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return event
