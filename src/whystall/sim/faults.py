"""What a simulated program can do wrong."""

from whystall.errors import WhystallError


class DeviceError(WhystallError):
    """A kernel or a call of the runtime that cannot go on. The message names the place and the thread."""


class LaunchError(DeviceError):
    """A launch that the GPU would refuse, such as one with too many threads in a block."""


class ThreadError(Exception):
    """One thread cannot go on. The executor makes a DeviceError of it, with the instruction and its line."""

    def __init__(self, thread: int, problem: str) -> None:
        super().__init__(problem)
        self.thread = thread
