"""The calls into the makers' otf2 package."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from typing import Any

from whystall.analysis.views.flat import NO_CONTEXT
from whystall.errors import MissingPackageError
from whystall.exports.otf2.archive import CREATOR
from whystall.exports.otf2.plugin import BOTTLENECKS, FRACTIONS, SLOTS_METRIC, readings
from whystall.exports.otf2.samples import Sample, Sampler
from whystall.exports.top_down import SLOTS, TopDown
from whystall.profile import ROOT

_TICKS_A_SECOND = 10**9
# The least that the library takes. Every location holds two chunks until the trace is closed.
_CHUNK_BYTES = 1 << 18


def write_archive(anchor: Path, found: TopDown, sampler: Sampler) -> None:
    try:
        otf2, library = import_module("otf2"), import_module("_otf2")
    except ImportError:
        raise MissingPackageError("writing an OTF2 trace needs the otf2 package", "whystall[otf2]") from None
    labels = found.evidence.profile.tracks.labels
    archive = None
    try:
        archive = otf2.writer.Writer(
            str(anchor.parent),
            anchor.stem,
            timer_resolution=_TICKS_A_SECOND,
            chunk_size_events=_CHUNK_BYTES,
            chunk_size_definitions=_CHUNK_BYTES,
        )
        with closing(archive):
            library.Archive_SetCreator(archive.handle, CREATOR)
            trace = _Trace(otf2, archive, found, sampler)
            for position, track in enumerate(found.subject.tracks.tolist()):
                if samples := sampler.of(position):
                    trace.write(track, labels[track], samples)
    except library.Error as error:
        if archive:
            # Or its destructor would close again what is half closed.
            archive._handle = None
        raise OSError(0, error.description) from None


class _Trace:
    def __init__(self, otf2: Any, archive: Any, found: TopDown, sampler: Sampler) -> None:
        self._archive, self._define, self._found, self._sampler = archive, archive.definitions, found, sampler
        self._regions: dict[int, Any] = {}
        self._has_slots = found.unit == SLOTS
        kinds = {SLOTS_METRIC: ("#", otf2.Type.UINT64)} if self._has_slots else {}
        kinds |= dict.fromkeys(BOTTLENECKS, ("TMAM category", otf2.Type.UINT64))
        kinds |= dict.fromkeys(FRACTIONS, ("fraction", otf2.Type.DOUBLE))
        # A class of its own for each, so that a sample can lack one.
        self._metrics = {
            name: self._define.metric(
                name, unit=unit, value_type=kind, metric_mode=otf2.MetricMode.ABSOLUTE_LAST
            )
            for name, (unit, kind) in kinds.items()
        }

    def write(self, track: int, labels: Mapping[str, str], samples: Sequence[Sample]) -> None:
        events = self._archive.event_writer_from_location(self._location(track, labels))
        # The first sample reaches back to the first event.
        events.program_begin(0, _text(self._found.subject.name), [])
        now, stack = 0, list[int]()
        for sample in samples:
            stack = self._move(events, now, stack, sample.frame)
            now = max(now, round(sample.end * _TICKS_A_SECOND))
            slots = max(round(sample.weight), 0) if self._has_slots else None
            for name, value in readings(slots, sample.shares).items():
                events.metric(now, self._metrics[name], [value])
        self._move(events, now, stack, ROOT)
        events.program_end(max(now, round((self._sampler.seconds or 0) * _TICKS_A_SECOND)), 0)

    def _move(self, events: Any, now: int, stack: list[int], frame: int) -> list[int]:
        """Leaves and enters regions until that frame's are open."""
        wanted = self._sampler.stacks.of(frame)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(stack, wanted, strict=False))))
        for left in reversed(stack[shared:]):
            events.leave(now, self._region(left))
        for entered in wanted[shared:]:
            events.enter(now, self._region(entered))
        return wanted

    def _location(self, track: int, labels: Mapping[str, str]) -> Any:
        node = self._define.system_tree_node(_text(labels.get("node", "machine")))
        process = next((f"{key} {labels[key]}" for key in ("rank", "process") if key in labels), "process")
        group = self._define.location_group(_text(process), system_tree_parent=node)
        name = ", ".join(map(" ".join, labels.items())) or f"track {track}"
        return self._define.locations.create(_text(name), group=group)

    def _region(self, frame: int) -> Any:
        if frame not in self._regions:
            contexts = self._found.evidence.profile.contexts
            self._regions[frame] = self._define.region(
                _text(contexts.strings[contexts.function[frame]] or NO_CONTEXT),
                source_file=_text(contexts.strings[contexts.file[frame]]),
                begin_line_number=int(contexts.line[frame]),
            )
        return self._regions[frame]


def _text(name: str) -> str:
    return name.replace("\0", " ").encode(errors="replace").decode()
