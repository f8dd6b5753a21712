"""The profiles of Triton's Proton: a tree of scopes and kernels in JSON, followed by a table of the devices.

A kernel has the sum of its times and no starts, so there is no timeline and idle time is not known.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from whystall.inputs import Input, decode_text
from whystall.profile import ROOT, Kind, Profile, ProfileBuilder, Subject
from whystall.profile.arrays import LARGEST_VALUE
from whystall.readers.run_files import file_label
from whystall.readers.timelines import RECORD_AMD_KERNELS, RECORD_NVIDIA_KERNELS, kernel_label

FORMATS = "the profiles of Triton's Proton"

_START = re.compile(r'^[ \t]*+\[\s*+\{\s*+"(children|frame|metrics)"\s*+:', re.MULTILINE)
_HEAD_BYTES = 1 << 12
# With `context="python"` a frame is FILE:FUNCTION@LINE, or in later versions FILE:LINE@FUNCTION.
_PYTHON_FRAMES = (
    re.compile(r"(?P<file>.+):(?P<line>[0-9]{1,9})@(?P<name>[^@:]+)"),
    re.compile(r"(?P<file>.+):(?P<name>[^@:]+)@(?P<line>[0-9]{1,9})"),
)
_TIMES = ("time (ns)", "Time (ns)")
_RENAMED = {**dict.fromkeys(_TIMES, "gpu_time"), "count": "kernel_launches", "Count": "kernel_launches"}
_DEVICE_KEYS = ("device_id", "DeviceId", "device_type", "DeviceType")
_REMEDY = "For that, record with PyTorch's profiler or with `nsys profile`."
_MAX_METRICS = 1000


class _Frame(msgspec.Struct):
    name: str


class _Node(msgspec.Struct):
    frame: _Frame
    metrics: dict[str, Any] = {}
    children: list["_Node"] = []


def recognizes(file: Input) -> bool:
    return bool(_START.search(decode_text(file.data[:_HEAD_BYTES])))


def read(files: Sequence[Input]) -> Profile:
    builder = ProfileBuilder()
    builder.metric("gpu_time", "ns")
    builder.metric("kernel_launches", "launches")
    builder.main_metrics = ["gpu_time"]
    for file in files:
        _add_file(builder, file, files)
    return builder.build()


def _add_file(builder: ProfileBuilder, file: Input, files: Sequence[Input]) -> None:
    text = decode_text(file.data[:])
    start = _START.search(text)
    try:
        text = text[start.start() if start else 0 : text.rfind("]") + 1]
        tree, *others = msgspec.json.decode(text, type=list[msgspec.Raw])
        root = msgspec.json.decode(tree, type=_Node)
        devices = msgspec.json.decode(others[0], type=dict[str, dict[str, dict[str, Any]]]) if others else {}
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise file.error(f"the Proton profile is truncated or damaged: {error}") from None
    values = defaultdict[tuple[str, str], defaultdict[str, list[tuple[int, float]]]](
        lambda: defaultdict(list)
    )
    for node, context, device in _walk(root, builder):
        for name, value in node.metrics.items():
            is_amount = type(value) in (int, float) and 0 <= value < LARGEST_VALUE
            if name in _RENAMED and not is_amount:
                problem = f"the {name} of '{node.frame.name[:100]}' is {str(value)[:100]!r}"
                raise file.error(f"the Proton profile is damaged: {problem}, which is no amount")
            if device and name not in _DEVICE_KEYS and is_amount and value:
                values[device][name].append((context, value))
    if not any(name in metrics for metrics in values.values() for name in _TIMES):
        raise file.error("it is a tree for Hatchet, but has no kernel with a time, as Proton's profiles do")
    for (kind, number), metrics in sorted(values.items()):
        if len(metrics) > _MAX_METRICS:
            raise file.error(f"it has more than the limit of {_MAX_METRICS:,} metrics")
        track = builder.track({"gpu": number} | file_label(file, files))
        for name, rows in {"time (ns)": [], "count": [], **metrics}.items():
            metric = _RENAMED.get(name, name) if name not in ("elapsed", "gpu_time") else f"{name} (own)"
            builder.metric(metric, _unit(name))
            builder.add(metric, track, [context for context, _ in rows], [value for _, value in rows])
        architecture = devices.get(kind, {}).get(number, {}).get("arch")
        model = architecture and (f"sm_{architecture}" if kind == "CUDA" else str(architecture))
        remedies = {
            "causes": _REMEDY,
            "kernels": RECORD_AMD_KERNELS if kind == "HIP" else RECORD_NVIDIA_KERNELS,
        }
        name = f"GPU {number}" + (f" of file {file.name}" if len(files) > 1 else "")
        builder.subjects.append(
            Subject(name, "timeline", model or None, np.array([track]), "timeline", remedies)
        )


def _walk(root: _Node, builder: ProfileBuilder) -> Iterator[tuple[_Node, int, tuple[str, str] | None]]:
    """Yield each node below the root with its context and its device. A scope has its first kernel's."""
    tree = builder.contexts
    pending = [(child, ROOT, False) for child in reversed(root.children)]
    while pending:
        node, parent, is_under_line = pending.pop()
        text = node.frame.name
        if frame := next(filter(None, (form.fullmatch(text[:10_000]) for form in _PYTHON_FRAMES)), None):
            call = tree.child(parent, Kind.CALL, function=frame["name"], file=frame["file"])
            context = tree.child(call, Kind.LINE, line=int(frame["line"]))
        else:
            # As an inlined call, a kernel counts on the line that launched it.
            kind = Kind.INLINED if is_under_line else Kind.CALL
            context = tree.child(parent, kind, function=kernel_label(text).name)
        yield node, context, _device_of(node)
        pending += [(child, context, is_under_line or bool(frame)) for child in reversed(node.children)]


def _device_of(node: _Node) -> tuple[str, str] | None:
    while True:
        number, old_number, kind, old_kind = map(node.metrics.get, _DEVICE_KEYS)
        if number is not None or old_number is not None:
            return str(kind or old_kind), str(old_number if number is None else number)
        if not node.children:
            return None
        node = node.children[0]


def _unit(metric: str) -> str:
    if found := re.search(r"\((ns|us|ms|s)\)", metric):
        return found[1]
    return "bytes" if "bytes" in metric else "operations" if metric.startswith("flops") else "events"
