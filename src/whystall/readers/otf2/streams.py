"""The records of a track: its own, and the metrics that other locations record about it."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from whystall.readers.otf2.archive import Archive, Record

_ONE_LOCATION = 0


class Streams:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.faults: dict[int, str] = {}
        """Why each location that was wanted could not be read."""
        self._recorders = defaultdict[int, set[int]](set)
        self._scopes: dict[int, int | None] = {}
        """For each instance, its location. None for a process or a node, which no thread may be charged."""
        for number, instance in archive.definitions.instances.items():
            self._scopes[number] = instance.scope if instance.scope_kind == _ONE_LOCATION else None
            if instance.scope_kind == _ONE_LOCATION and instance.recorder != instance.scope:
                self._recorders[instance.scope].add(instance.recorder)

    def can_read(self, location: int) -> bool:
        fault = self._archive.fault(location)
        # Some writers make no file for a location without events.
        if fault and (self._archive.definitions.locations[location].events or "missing" not in fault):
            self.faults[location] = fault
        return not fault

    def of(self, location: int) -> Iterator[Record]:
        """In the order of time."""
        recorders = filter(self.can_read, sorted(self._recorders[location]))
        others = [self._about(location, recorder) for recorder in recorders]
        return heapq.merge(*others, self._about(location, location), key=lambda record: record.time)

    def _about(self, location: int, recorder: int) -> Iterator[Record]:
        for record in self._archive.records(recorder):
            scope = self._scopes.get(record.fields[0], recorder) if record.kind == "Metric" else recorder
            if scope == location:
                yield record
