"""The Profile, which every reader, the recorder and the simulator produce.

Think of it as a table for each metric, with a row for each context and a column for each track:

                     rank 0   rank 1
    main               1.0      1.0      The rows are `contexts`, a tree of calls, loops and lines.
    ├─ solve           6.0      2.0      The columns are `tracks`, such as threads or launches.
    └─ MPI_Wait                 4.0      The cells are `values`, each without those under it.

A subject, such as one kernel, is the part of those tables that gets a report of its own.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from whystall.profile.arrays import Floats, Ints, Mask
from whystall.profile.contexts import ROOT, Contexts
from whystall.profile.diagnosis import Diagnosis
from whystall.profile.events import Event
from whystall.profile.spans import Spans
from whystall.profile.tunings import Tuning
from whystall.profile.values import Entries, Values

Basis: TypeAlias = Literal["measured", "counted", "modelled"]

ALL_LAUNCHES = {"launches": "all"}
"""A track with these labels holds what an input gives only for all of a kernel's launches together."""


@dataclass(frozen=True, repr=False)
class Profile:
    """One run of a program. Get one from `whystall.read`; its fields are internal."""

    contexts: Contexts
    tracks: Tracks
    subjects: Sequence[Subject]
    metrics: Mapping[str, Metric]
    values: Values
    sources: Mapping[str, str]
    """The input carries this source text, keyed by the path that `contexts` uses."""
    warnings: Sequence[ProfileWarning]
    main_metrics: Sequence[str] = ()
    """By default a view shows the first of these that has values, or else the first of all metrics."""
    code: Code | None = None
    replayer: Replayer | None = None
    """Only a profile that is fresh from the simulator has this, until its gains have been replayed."""
    summary: Summary | None = None
    derived: Mapping[str, str] = field(default_factory=dict)
    """These are the input's own formulas over metrics and `columns`. Their values do not add up."""
    columns: Mapping[str, Column] = field(default_factory=dict)
    folder: Path | None = None
    """A database lies in this folder, and may keep copies of the sources under its `src`."""
    timeline: Timeline | None = None
    source_stamps: Mapping[str, SourceStamp] = field(default_factory=dict)
    """The keys are the paths that `contexts` uses."""
    inputs: Sequence[Path] = ()
    """It was made from these files and folders, which no output may replace."""
    tunings: Sequence[Tuning] = ()
    diagnosis: Diagnosis | None = None
    unplaced_callees: Mapping[str, Entries] = field(default_factory=dict)
    """An input may state a function's inclusive value without all the calls that make it up.

    For each metric, these entries hold what the tree then lacks under the function, or NaN if that is not
    known. Each lies on a frame of the function just below the root. They are no part of any total.
    """
    spans: Spans | None = None
    """The subjects of the kind "timeline", if there are any, are its GPUs in the same order."""

    def validate(self) -> None:
        """Raise InvalidProfileError unless all that analysis relies on holds. This reads every value."""
        from whystall.profile.invariants import check_structure, check_values

        check_structure(self)
        check_values(self)

    def __repr__(self) -> str:
        return (
            f"<Profile subjects={len(self.subjects)} tracks={len(self.tracks)} contexts={len(self.contexts)}>"
        )

    def with_facts(self, facts: Mapping[str, float]) -> Profile:
        """Copy the profile, adding facts that hold for every track."""
        added = {name: np.full(len(self.tracks), float(value)) for name, value in facts.items()}
        return replace(self, tracks=replace(self.tracks, facts={**self.tracks.facts, **added}))

    @property
    def wait_for_cpus(self) -> float:
        """Only a recording with bursts knows how much CPU time other programs took from it."""
        return self.diagnosis.wait_for_cpus if self.diagnosis else 0

    def parts_of(self, name: str) -> list[str]:
        """List the metric of that name, or else the members of that family, such as `samples.*`."""
        return (
            [name] if name in self.metrics else [part for part in self.metrics if part.startswith(f"{name}.")]
        )


@dataclass(frozen=True)
class Metric:
    """A quantity that adds up over contexts and tracks."""

    name: str
    unit: str
    """Any word will do. `analysis/metrics.py` lists the units of time, such as "seconds" and "ns"."""
    basis: Basis
    measured: Mask
    """This marks the tracks that measured it. Only on those does an absent value mean 0."""


@dataclass(frozen=True)
class Tracks:
    """What was measured side by side, such as kernel launches or threads."""

    labels: Sequence[Mapping[str, str]]
    facts: Mapping[str, Floats]
    """A fact is a quantity that does not add up, such as a block size. It has one value for each track."""
    homes: Ints | None = None
    """A track's home is the context on which a view shows its values that have no place."""

    def __len__(self) -> int:
        return len(self.labels)

    def placed(self, entries: Entries) -> Entries:
        """Move each value without a place from the root to its track's home, such as a launch's kernel."""
        if self.homes is None:
            return entries
        return entries._replace(
            context=np.where(entries.context == ROOT, self.homes[entries.track], entries.context)
        )

    @cached_property
    def is_sum(self) -> Mask:
        """Mark the tracks that `launch_sums.py` describes."""
        return np.array([labels == ALL_LAUNCHES for labels in self.labels], dtype=bool)


@dataclass(frozen=True)
class Subject:
    """What gets a report of its own."""

    name: str
    kind: Literal["kernel", "program", "timeline"]
    device: str | None
    tracks: Ints
    """Its tracks are in rising order."""
    model: str
    """This names the cause model that fits the device."""
    remedies: Mapping[str, str] = field(default_factory=dict)
    """These say how to record what a warning finds missing. Only the reader knows which tool to name.

    A program's keys are "causes" and "line-table". A kernel's are mostly the `remedy` values in its model.
    """
    roots: Ints | None = None
    """A part of a call tree lies under these contexts, which are in rising order and not nested."""
    events: Sequence[Event] = ()
    """These CPU events were asked for. They are in the order of the recording, with any repeats."""
    pmu: str = ""
    """On a hybrid CPU, this names the kind of core that it is about."""
    cpuid: str | None = None
    """It is written as perf does: `GenuineIntel,6,85,7` or, on Arm, `0x00000000410fd490`."""
    seconds: float | None = None
    """This is how long a program ran, where the input says."""
    seconds_error: float | None = None
    """If that time is a mean of runs, this is its standard error."""
    is_sampled: bool = False
    """If so, the events' counts are sums over samples."""
    is_simulated: bool = False
    has_parallel_tracks: bool = True
    """Threads and ranks run side by side. Tracks such as a profile's tags only divide its cost."""
    has_summed_threads: bool = False
    """If so, each track is the sum of several threads, and its time is not the length of the run."""
    core_share: float | None = None
    """On a hybrid CPU, the samples show that this part of the CPU time was on its kind of core."""


@dataclass(frozen=True)
class Timeline:
    """Values over time. Intervals come in order of their ends, in seconds since their run began."""

    starts: Floats
    ends: Floats
    values: Mapping[str, Entries]
    """Each metric's entries have intervals in place of contexts. An interval with none has no value."""


class Spread(NamedTuple):
    """How each context's inclusive value varies among the sources of a summary. NaN is unknown."""

    min: Floats
    max: Floats
    m2: Floats
    """This is the sum of the squared distances from the mean."""


@dataclass(frozen=True)
class Summary:
    """Says that a profile's one track is the sum of sources that it does not have."""

    sources: int | None
    spreads: Mapping[str, Spread]
    """The keys are the names of metrics."""


class Column(NamedTuple):
    """What another tool's name for a column stands for."""

    metric: str
    part: str = "inclusive"
    """The part is `inclusive`, `exclusive` or the name of a statistic."""


class SourceStamp(NamedTuple):
    """What an input records of a source file as it was compiled, by which a later edit can be told."""

    size: int | None = None
    """This is the file's size in bytes."""
    md5: str | None = None
    """This is the MD5 checksum of its bytes, in lower-case hexadecimal."""


@dataclass(frozen=True)
class ProfileWarning:
    """Something that the user should know before trusting the figures."""

    code: str
    message: str


class Wait(NamedTuple):
    """The time that an instruction spends in a cause is time spent waiting for one of the producers."""

    waiter: int
    cause: str
    producers: Sequence[int]
    weights: Sequence[float] = ()
    """These say how long each producer was waited for, where that is known."""


class Inspection(NamedTuple):
    """What decoding the machine code has shown. Instructions are given as their contexts."""

    text: Mapping[int, str] = {}
    """Every instruction that could be decoded has its text here, and no other does."""
    waits: Sequence[Wait] = ()
    problems: Sequence[str] = ()
    """These sentences say why some instructions could not be decoded."""


class Replayer(Protocol):
    """A simulator that can time some of its launches again, as if a fix had been made."""

    def tracks(self) -> list[int]:
        """List the launches that can be replayed, of which each kernel has at most one."""

    def replay(self, fixes: Mapping[int, Sequence[tuple[str, int]]]) -> dict[int, dict[str, float]]:
        """Give new facts for each track. A fix is a rule's id with the position of one of its cases."""


class Code(Protocol):
    """The machine code that a profile carries, which is decoded only where a report needs it."""

    def inspect(self, contexts: Collection[int]) -> Inspection:
        """Decode the functions that hold these instructions, and find their waits. This is slow."""
