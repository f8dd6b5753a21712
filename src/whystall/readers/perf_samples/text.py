"""Cuts the text of `perf script` into samples, whichever columns `-F` chose.

    who              time         period  event    body
┌─────────────────┐ ┌────────┐    ┌────┐ ┌──────┐ ┌─────────
Web Content 7 [002] 835.085211:   250000 cycles:u:
            115a main+0xca (/opt/demo/work)
"""

import codecs
import io
import json
import mmap
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from whystall import limits
from whystall.inputs import Input

BLOCK_BYTES = 1 << 21
# Every other format waits for this look. The header of a large machine is long, but quick to pass over.
_HEAD_BYTES, _SEARCHED_CHARACTERS = 1 << 19, 1 << 16
_LONGEST_SAMPLE = 1 << 25
"""In characters, with whatever other text follows it."""

_WHO = r"(?!\t)( *+(?:[^ \n]++ ++){0,16}?)"
_TIME = r"(\d{1,12}+\.\d{6,9}+):"
_EVENT = r"(?!\d+\.\d+:)((?:raw )?[^ \n]+):(?![^ \n])"
# Where nothing else tells a period from a thread's id or an address, its ten columns do.
_WIDE_PERIOD = "|".join([*(rf" {{{10 - digits}}}\d{{{digits}}}" for digits in range(1, 10)), r"\d{10,20}"])
_ADDRESS = rf"(?:{'|'.join(f' {{{16 - digits}}}[0-9a-f]{{{digits}}}' for digits in range(1, 17))})(?![^ \n])"
_LAYOUTS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        # With a time and an event, as by default. Then without the one, the other, and both.
        rf"\n{_WHO}{_TIME} ++(?:(\d{{1,20}}+) ++)?+{_EVENT}",
        rf"\n(?!\t|Warning:|Error:)([^\n]{{0,80}}?)()(?:(?<![^ \n])({_WIDE_PERIOD}) )? *+(?<![^ \n]){_EVENT}"
        rf"(?= *(?![^\n])| {{1,2}}{_ADDRESS}| \w+=)",
        rf"\n{_WHO}{_TIME}(?: ({_WIDE_PERIOD})(?![^ \n]))?()",
        rf"\n\n(?=[^\t\n].*\n\t|\n?\t)([^\t\n]{{0,80}}?)()(?:(?<![^ \n])({_WIDE_PERIOD}))?() *+(?=\n?\t)",
    )
]
_FRAME_FOLLOWS = re.compile(rf"(?:(?:.*\n)?\t| {{1,2}}){_ADDRESS}|(?:.*\n)?\s*+[0-9a-f]++ (?>.*?\([/\[]).*\)")
_HAS_THREAD = re.compile(r"(^| )-?\d+(/-?\d+)? +(\[\d+\] +)?$")
_COMMENT = re.compile(r"\n#(?: [^\n]*)?(?![^\n])")
_HEADER = re.compile(r"^# (event : name = |captured on *:)", re.MULTILINE)
_OTHER_RECORD = re.compile(r"\n(?!\t)(?:[^\n]{0,120} )?(PERF_RECORD_[^\n]*)")


class LimitError(Exception):
    """The caller adds the file's name."""


class Batch(NamedTuple):
    """Samples as parallel columns. A field that the text lacks is empty or None."""

    who: list[str]
    time: list[str]
    period: list[str | None]
    event: list[str]
    body: list[str]
    """All that follows, up to the next sample."""


class Block(NamedTuple):
    samples: Batch
    comments: list[str]
    records: list[str]
    """What is no sample, from the word PERF_RECORD on."""
    before: str = ""
    """The text before the first sample of all."""


def recognizes(file: Input) -> bool:
    head = "\n\n" + next(decode([file.data[:_HEAD_BYTES]]))
    rest = _COMMENT.sub("", head)
    rest = _OTHER_RECORD.sub("", rest) if "PERF_RECORD_" in rest else rest
    return bool(_layout(rest[:_SEARCHED_CHARACTERS]) if rest.strip() else _HEADER.search(head))


def blocks_of(file: Input) -> Iterator[bytes]:
    for start in range(0, len(file.data), BLOCK_BYTES):
        yield file.data[start : start + BLOCK_BYTES]
        if isinstance(file.data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            # The pages that were read would count as our memory.
            file.data.madvise(mmap.MADV_DONTNEED)


def decode(blocks: Iterable[bytes]) -> Iterator[str]:
    decoder = None
    for block in blocks:
        decoder = decoder or io.IncrementalNewlineDecoder(
            codecs.getincrementaldecoder(json.detect_encoding(block))("replace"), translate=True
        )
        yield decoder.decode(block)


def split(texts: Iterable[str]) -> Iterator[Block]:
    layout, held = None, list[str]()
    for text in _whole_lines(texts):
        comments = _COMMENT.findall(text)
        text = _COMMENT.sub("", text) if comments else text
        records = _OTHER_RECORD.findall(text) if "PERF_RECORD_" in text else []
        text = _OTHER_RECORD.sub("", text) if records else text
        layout = layout or _layout(text)
        before, *fields = layout.split(text) if layout else [text]
        if held:
            held[-1], before = held[-1] + before, ""
            if len(held[-1]) > _LONGEST_SAMPLE:
                raise LimitError(f"a sample is longer than the limit of {_LONGEST_SAMPLE:,} characters")
        # The last sample may go on in the next text.
        fields = held + fields
        fields, held = fields[:-5], fields[-5:]
        yield Block(_columns(fields), comments, records, before)
    yield Block(_columns(held), [], [])


def _columns(fields: list[str]) -> Batch:
    return Batch(fields[::5], fields[1::5], list(fields[2::5]), fields[3::5], fields[4::5])


def _whole_lines(texts: Iterable[str]) -> Iterator[str]:
    """Each starts with the line ends before it, and ends with a stack if there are any."""
    rest = "\n\n"
    for text in texts:
        if len(rest) - rest.rfind("\n") - 1 + len(text.partition("\n")[0]) > limits.LINE_LENGTH:
            raise LimitError(f"a line is longer than the limit of {limits.LINE_LENGTH:,} characters")
        text = rest + text
        end = len(text[: max(text.rfind("\n\n"), 0)].rstrip("\n"))
        end = end or len(text[: text.rfind("\n")].rstrip("\n"))
        # More blank lines say no more, and would pile up.
        rest = re.sub(r"\A\n{4,}+", "\n\n\n", text[end:], count=1)
        yield text[:end]
    yield rest


def _layout(text: str) -> re.Pattern[str] | None:
    """The first that finds what can hardly be anything but a sample."""
    for layout in _LAYOUTS:
        for found in layout.finditer(text):
            after = text[found.end() : found.end() + 4096] + "\n"
            is_complete = found[2] and found[4] and _HAS_THREAD.search(found[1])
            if is_complete or _FRAME_FOLLOWS.match(after):
                return layout
    return None
