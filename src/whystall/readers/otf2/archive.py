"""The calls into the OTF2 library. Its low-level binding can read one location at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import _otf2

from whystall.readers.otf2 import definitions as rows
from whystall.readers.otf2.damage import fault_of, is_plausible_anchor
from whystall.readers.otf2.definitions import Definitions, TraceError

_BATCH_EVENTS = 4096
_KINDS = (
    *("Enter", "Leave", "Metric", "ThreadTaskSwitch", "BufferFlush", "ProgramBegin", "ProgramEnd"),
    *("CallingContextEnter", "CallingContextLeave", "CallingContextSample"),
)
_VALUE_FIELDS = {_otf2.TYPE_INT64.value: "signed_int", _otf2.TYPE_DOUBLE.value: "floating_point"}


class Record(NamedTuple):
    """An event, by OTF2's name for its kind. A metric's fields are its number and its values."""

    time: int
    kind: str
    fields: tuple[Any, ...]


@contextmanager
def open_archive(anchor: Path) -> Iterator["Archive"]:
    if not is_plausible_anchor(anchor.read_bytes()):
        raise TraceError(f"its anchor file, {anchor.name}, is truncated or damaged")
    with _reading(anchor.name):
        handle = _otf2.Reader_Open(str(anchor))
        _otf2.Reader_SetSerialCollectiveCallbacks(handle)
    try:
        yield Archive(handle, anchor)
    finally:
        _otf2.Reader_Close(handle)


class Archive:
    def __init__(self, handle: Any, anchor: Path) -> None:
        self._handle, self.anchor = handle, anchor
        if _otf2.Reader_GetFileSubstrate(handle) != _otf2.SUBSTRATE_POSIX:
            raise TraceError("its events are not in plain files. Record with SCOREP_TRACING_USE_SION=false")
        if fault := fault_of(anchor.with_suffix(".def")):
            raise TraceError(f"its definitions, {anchor.stem}.def, are {fault}")
        with _reading(f"{anchor.stem}.def"):
            self.definitions = self._global_definitions()
            for location in self.definitions.locations:
                _otf2.Reader_SelectLocation(handle, location)
            _otf2.Reader_OpenDefFiles(handle)
            _otf2.Reader_OpenEvtFiles(handle)
        self.event_counts: dict[int, int] = {}
        """Of every kind, for each location that was read to its end."""
        self._has_local_definitions = any(self._file(n, "def").exists() for n in self.definitions.locations)

    def fault(self, location: int) -> str | None:
        """Why it cannot be read."""
        # Local definitions translate numbers and correct the clock. A writer makes them for all or for none.
        for suffix in ("evt", "def") if self._has_local_definitions else ("evt",):
            if fault := fault_of(self._file(location, suffix)):
                return f"{self._name(location, suffix)} is {fault}"
        return None

    def records(self, location: int) -> Iterator[Record]:
        if self._has_local_definitions and location not in self.event_counts:
            with _reading(self._name(location, "def")):
                self._local_definitions(location)
        batch: list[Record] = []
        # The library holds no reference to these.
        listeners = {kind: _listener(kind, batch) for kind in _KINDS}
        with _reading(self._name(location, "evt")):
            reader = _checked(_otf2.Reader_GetEvtReader(self._handle, location))
            callbacks = _callbacks("EvtReaderCallbacks", listeners)
            _otf2.Reader_RegisterEvtCallbacks(self._handle, reader, callbacks, None)
            _otf2.EvtReaderCallbacks_Delete(callbacks)
            count, read, most = 0, _BATCH_EVENTS, self._file(location, "evt").stat().st_size
            while read == _BATCH_EVENTS:
                read = _otf2.Reader_ReadLocalEvents(self._handle, reader, _BATCH_EVENTS)
                count += read
                if count > most:
                    raise _otf2.Error(_otf2.ERROR_INVALID_DATA)
                yield from batch
                batch.clear()
            _otf2.Reader_CloseEvtReader(self._handle, reader)
        self.event_counts[location] = count

    def _global_definitions(self) -> Definitions:
        found = Definitions()

        def clock(_: None, *fields: int) -> None:
            found.clock = rows.Clock(*fields[: len(rows.Clock._fields)])

        listeners = {
            "ClockProperties": clock,
            "String": lambda _, number, text: found.strings.__setitem__(number, text),
            "SystemTreeNode": _collector(found.nodes, rows.Node),
            "LocationGroup": _collector(found.location_groups, rows.LocationGroup),
            "Location": _collector(found.locations, rows.Location),
            "Group": _collector(found.groups, rows.Group),
            "Region": _collector(found.regions, rows.Region),
            "SourceCodeLocation": _collector(found.places, rows.Place),
            "CallingContext": _collector(found.calling_contexts, rows.CallingContext),
            "MetricMember": _collector(found.members, rows.Member),
            "MetricClass": _collector(found.classes, rows.MetricClass),
            "MetricInstance": _collector(found.instances, rows.Instance),
        }
        reader = _checked(_otf2.Reader_GetGlobalDefReader(self._handle))
        callbacks = _callbacks("GlobalDefReaderCallbacks", listeners)
        _otf2.Reader_RegisterGlobalDefCallbacks(self._handle, reader, callbacks, None)
        _otf2.GlobalDefReaderCallbacks_Delete(callbacks)
        _otf2.Reader_ReadAllGlobalDefinitions(self._handle, reader)
        _otf2.Reader_CloseGlobalDefReader(self._handle, reader)
        return found

    def _local_definitions(self, location: int) -> None:
        reader = _checked(_otf2.Reader_GetDefReader(self._handle, location))
        _otf2.Reader_ReadAllLocalDefinitions(self._handle, reader)
        _otf2.Reader_CloseDefReader(self._handle, reader)

    def _name(self, location: int, suffix: str) -> str:
        return f"{self.anchor.stem}/{location}.{suffix}"

    def _file(self, location: int, suffix: str) -> Path:
        return self.anchor.parent / self._name(location, suffix)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except _otf2.Error as error:
        # Our listeners fail only on text that is not UTF-8.
        is_text = error.code == _otf2.ERROR_INTERRUPTED_BY_CALLBACK
        cause = "a name is not in UTF-8" if is_text else error.description.lower()
        raise TraceError(f"the OTF2 library cannot read {name}: {cause}") from None


def _checked(reader: Any) -> Any:
    if not reader:
        raise _otf2.Error(_otf2.ERROR_INVALID_DATA)
    return reader


def _callbacks(family: str, listeners: dict[str, Any]) -> Any:
    callbacks = getattr(_otf2, f"{family}_New")()
    for kind, listener in listeners.items():
        getattr(_otf2, f"{family}_Set{kind}Callback")(callbacks, listener)
    return callbacks


def _collector(table: dict[int, Any], row: Any) -> Callable[..., None]:
    def collect(_: None, number: int, *fields: Any) -> None:
        # An enumeration comes as an object that holds its number.
        table[number] = row(*(getattr(field, "value", field) for field in fields[: len(row._fields)]))

    return collect


def _listener(kind: str, batch: list[Record]) -> Callable[..., None]:
    def listen(
        _location: int, time: int, _position: int, _data: None, _attributes: Any, *fields: Any
    ) -> None:
        if kind == "Metric":
            # The values point into the library's memory, which the next event overwrites.
            metric, types, values = fields
            pairs = zip(types, values, strict=True)
            fields = metric, [getattr(v, _VALUE_FIELDS.get(t.value, "unsigned_int")) for t, v in pairs]
        batch.append(Record(time, kind, fields))

    return listen
