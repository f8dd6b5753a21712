"""A trace's global definitions. A field that refers to another definition holds its number."""

from typing import NamedTuple, TypeVar

_Row = TypeVar("_Row")


class TraceError(Exception):
    """Why the trace cannot be read."""


class Table(dict[int, _Row]):
    def __init__(self, noun: str) -> None:
        self._noun = noun

    def __missing__(self, number: int) -> _Row:
        raise TraceError(f"the trace is damaged: {self._noun} {number} is used but not defined")


# The fields are in the order of OTF2's records. Those after the last that we need are left off.
class Clock(NamedTuple):
    ticks_a_second: int
    start: int
    length: int


class Node(NamedTuple):
    name: int


class LocationGroup(NamedTuple):
    name: int
    kind: int
    node: int
    creator: int


class Location(NamedTuple):
    name: int
    kind: int
    events: int
    group: int


class Group(NamedTuple):
    name: int
    kind: int
    paradigm: int
    flags: int
    members: list[int]


class Region(NamedTuple):
    name: int
    symbol: int
    description: int
    role: int
    paradigm: int
    flags: int
    file: int
    line: int


class Place(NamedTuple):
    file: int
    line: int


class CallingContext(NamedTuple):
    region: int
    place: int
    parent: int


class Member(NamedTuple):
    name: int
    description: int
    kind: int
    mode: int
    value_type: int
    base: int
    exponent: int
    unit: int


class MetricClass(NamedTuple):
    members: list[int]


class Instance(NamedTuple):
    """A class of metrics that one location records about something else."""

    metric_class: int
    recorder: int
    scope_kind: int
    scope: int


class Definitions:
    def __init__(self) -> None:
        self.clock = Clock(0, 0, 0)
        self.strings = Table[str]("string")
        self.nodes = Table[Node]("node")
        self.location_groups = Table[LocationGroup]("location group")
        self.locations = Table[Location]("location")
        self.groups = Table[Group]("group")
        self.regions = Table[Region]("region")
        self.places = Table[Place]("source location")
        self.calling_contexts = Table[CallingContext]("calling context")
        self.members = Table[Member]("metric member")
        self.classes = Table[MetricClass]("metric")
        self.instances = Table[Instance]("metric")

    def text(self, string: int) -> str:
        """Empty for OTF2's undefined string."""
        return self.strings.get(string, "")

    def members_of(self, metric: int) -> list[int]:
        """Of a class or of an instance, which are numbered together."""
        instance = self.instances.get(metric)
        return self.classes[instance.metric_class if instance else metric].members
