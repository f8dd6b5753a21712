"""What a recording says beside its samples: its header, its memory maps and what it lost."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

_FACT = re.compile(r"# (cpuid|cpudesc|cmdline) *: (?!\(null\))(.*\S)")
_EVENT = re.compile(r"# event : name = (.{1,1024}?), (?:, |type = |size = )")
_HEX = "(?:0x)?[0-9a-f]{1,16}"
_MAP = re.compile(
    rf"PERF_RECORD_MMAP2? (?P<process>-?\d+)/-?\d+: "
    rf"\[(?P<start>{_HEX})\((?P<size>{_HEX})\) @ (?P<offset>{_HEX})"
    r"(?: <(?P<build_id>[0-9a-f]*)>| \w+:\w+ (?P<inode>\d{1,20}) (?P<generation>\d{1,20}))?"
    r"\]: \S+ (?P<module>.*)"
)
_LOST_RECORD = re.compile(r"PERF_RECORD_LOST lost (\d{1,20})")
_LOST_MESSAGE = re.compile(r"Processed \d+ (?:events|samples) and lost (\d{1,20} chunks|[\d.]{1,20}%)")


class Mapping(NamedTuple):
    """A stretch of a module's file in a process's memory."""

    process: str
    start: int
    size: int
    offset: int
    inode: int = 0
    generation: int = 0


@dataclass
class Notes:
    facts: dict[str, str] = field(default_factory=dict)
    events: list[str] = field(default_factory=list)
    mappings: defaultdict[str, list[Mapping]] = field(default_factory=lambda: defaultdict(list))
    """By module."""
    build_ids: dict[str, str] = field(default_factory=dict)
    lost_records: int = 0
    lost: str = ""
    """How much, in the words of perf's warning."""

    def read_comments(self, comments: Iterable[str]) -> None:
        for comment in comments:
            if fact := _FACT.search(comment):
                self.facts[fact[1]] = fact[2]
            elif event := _EVENT.search(comment):
                self.events.append(event[1])

    def read_records(self, records: Iterable[str]) -> None:
        for record in records:
            if found := _MAP.fullmatch(record):
                place = (int(found[name], 16) for name in ("start", "size", "offset"))
                inode = (int(found[name] or 0) for name in ("inode", "generation"))
                self.mappings[found["module"]].append(Mapping(found["process"], *place, *inode))
                if (found["build_id"] or "").strip("0"):
                    self.build_ids[found["module"]] = found["build_id"]
            elif lost := _LOST_RECORD.match(record):
                self.lost_records += int(lost[1])

    def read_messages(self, lines: Iterable[str]) -> None:
        for line in lines:
            if found := _LOST_MESSAGE.search(line):
                self.lost = found[1]
