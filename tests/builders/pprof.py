"""Writes pprof profiles, with an encoder of its own so that it checks the reader's.

A stack is drawn outermost frame first: "main main.go:5 > solve solve.go:9 + dot dot.go:2", where `+` inlines.
"""

import re
from collections import defaultdict
from itertools import count

CPU = {"samples": "count", "cpu": "nanoseconds"}
AS_GO_WRITES = (9, 11, 12, 10, 1, 4, 5, 2, 3, 14, 6)


def pprof(
    samples, types=CPU, *, default="", start=0, duration=0, module="/bin/app", order=AS_GO_WRITES, packed=True
):
    """A sample is a stack, its values and perhaps its labels. A frame such as 0x40 has no function."""
    strings, functions, locations = (defaultdict(count(first).__next__) for first in (0, 1, 1))
    strings[""]
    fields = {
        1: [message((1, strings[name]), (2, strings[unit])) for name, unit in types.items()],
        2: [_sample(*sample, strings=strings, locations=locations, packed=packed) for sample in samples],
        3: [message((1, 1), (5, strings[module]))],
        4: [_location(number, text, functions) for text, number in locations.items()],
        5: [
            message((1, number), (2, strings[name]), (4, strings[file]), (5, int(bool(file))))
            for (name, file), number in functions.items()
        ],
        9: [start],
        10: [duration],
        11: [message((1, strings["cpu"]), (2, strings["nanoseconds"]))],
        12: [10**7],
        14: [strings[default]],
        6: [text.encode() for text in strings],
    }
    return message(*((number, value) for number in order for value in fields[number]))


def message(*fields):
    return b"".join(
        _varint(8 * number) + _varint(value)
        if isinstance(value, int)
        else _varint(8 * number + 2) + _varint(len(value)) + value
        for number, value in fields
    )


def _sample(stack, values, labels=None, *, strings, locations, packed):
    ids = [locations[text] for text in reversed(stack.split(" > ")) if text]
    numbers = [(1, n) for n in ids] + [(2, value) for value in values]
    if packed:
        numbers = [(1, b"".join(map(_varint, ids))), (2, b"".join(map(_varint, values)))]
    tags = [
        message((1, strings[key]), (3, value) if isinstance(value, int) else (2, strings[value]))
        for key, value in (labels or {}).items()
    ]
    return message(*numbers, *((3, tag) for tag in tags))


def _location(number, text, functions):
    if text.startswith("0x"):
        return message((1, number), (2, 1), (3, int(text, 16)))
    frames = [re.fullmatch(r"(.*?)(?: (\S+):(-?\d+))?", frame).groups("") for frame in text.split(" + ")]
    lines = [message((1, functions[name, file]), (2, int(line or 0))) for name, file, line in frames]
    return message((1, number), (2, 1), *((4, line) for line in reversed(lines)))


def _varint(value):
    value %= 2**64
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
