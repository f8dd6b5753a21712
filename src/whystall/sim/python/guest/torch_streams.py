"""The classes of `torch.cuda` for streams and events, over those that PyTorch has for any accelerator."""

import ctypes
import math
import sys
from typing import Any

from . import simulator
from .torch_hooks import CUDA, backend

torch: Any = sys.modules["torch"]


# PyTorch uses only so many of a GPU's priorities.
_LEAST_PRIORITY, _GREATEST_PRIORITY = 0, -3


class Stream(torch.Stream):  # type: ignore[misc]
    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Any:
        if identity:
            return super().__new__(cls, **identity)
        with torch.cuda.device(device):
            priority = min(max(priority, _GREATEST_PRIORITY), _LEAST_PRIORITY)
            return super().__new__(cls, "cuda", priority=priority)

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"

    @property
    def cuda_stream(self) -> int:
        return int(self.stream_id)

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_stream)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    @property
    def priority(self) -> int:
        result = ctypes.c_int()
        simulator.check(simulator.driver().cuStreamGetPriority(self, ctypes.byref(result)))
        return result.value

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return _LEAST_PRIORITY, _GREATEST_PRIORITY

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def wait_stream(self, stream: Any) -> None:
        self.wait_event(stream.record_event())


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Any = None) -> Any:
        return super().__new__(cls, stream_id=stream_ptr, device_index=0, device_type=CUDA)


class Event(torch.Event):  # type: ignore[misc]
    def __new__(cls, enable_timing: bool = False, *_flags: bool, **_named_flags: bool) -> Any:
        event = super().__new__(cls, "cuda", enable_timing=enable_timing)
        event.has_timing = enable_timing
        return event

    @property
    def cuda_event(self) -> int:
        return int(self.event_id)

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_event)

    def record(self, stream: Any = None) -> None:
        super().record(stream or torch.cuda.current_stream())
        self.operator_calls = backend().whystall_operator_calls()

    def elapsed_time(self, end_event: Any) -> float:
        """If only PyTorch's own operators ran in between, their time on a GPU is not known."""
        # PyTorch's own method takes no subclass.
        if not (self.has_timing and getattr(end_event, "has_timing", True)):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self.event_id and end_event.event_id):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        result, events = ctypes.c_float(), map(ctypes.c_void_p, (self.event_id, end_event.event_id))
        simulator.check(simulator.driver().cuEventElapsedTime(ctypes.byref(result), *events))
        milliseconds = result.value
        has_host_work = self.operator_calls != getattr(end_event, "operator_calls", self.operator_calls)
        return math.nan if has_host_work and not milliseconds else milliseconds
