"""Reads exports as their consumers do."""

import csv
import io
import re
import shutil
import subprocess
from collections import Counter
from typing import NamedTuple

import pytest

needs_pprof = pytest.mark.skipif(not shutil.which("go"), reason="`go tool pprof` needs golang-go")
needs_otf2_print = pytest.mark.skipif(not shutil.which("otf2-print"), reason="otf2-print is in otf2-tools")


def tool(*arguments):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr
    return done.stdout


def pprof(*arguments):
    return tool("go", "tool", "pprof", *arguments)


class RawPprof(NamedTuple):
    units: dict
    default: str
    totals: dict


def raw_pprof(path):
    text = pprof("-raw", path).partition("Samples:\n")[2].partition("\nLocations\n")[0]
    header, *lines = text.splitlines()
    types = re.findall(r"(\S.*?)/([^/\s\[]+)(\[dflt\])?(?: |$)", header)
    rows = [line.partition(":")[0].split() for line in lines if re.match(r"[-\d ]+:[\d ]*$", line)]
    return RawPprof(
        {name: unit for name, unit, _ in types},
        next(name for name, _, is_default in types if is_default),
        {name: sum(int(row[n]) for row in rows) for n, (name, _, _) in enumerate(types)},
    )


def flat_pprof(path, *options):
    """Each row's own value, from `-top`."""
    text = pprof("-top", "-nodefraction=0", *options, path)
    rows = re.findall(r"^ *(-?\d+)\S* +\S+% +\S+% +\S+ +\S+% +(.*)$", text, re.M)
    return {name: int(value) for value, name in rows if int(value)}


def folded(text):
    pairs = [line.rsplit(" ", 1) for line in text.splitlines()]
    assert len(dict(pairs)) == len(pairs)
    return {stack: int(value) for stack, value in pairs}


def table(text):
    rows = list(csv.DictReader(io.StringIO(text, newline=""), strict=True))
    assert all(None not in row and None not in row.values() for row in rows)
    return rows


def sums(rows, *columns, **wanted):
    """Of the values in the rows that have the wanted cells."""
    found = Counter()
    for row in rows:
        if wanted.items() <= row.items():
            key = tuple(row[column] for column in columns)
            found[key[0] if len(key) == 1 else key] += float(row["value"])
    return dict(found)


def categories(subject):
    """The known shares of the plugin's twelve, from a report's JSON."""
    causes = (cause for cause in subject["causes"] if cause["category"] is not None)
    return {cause["id"]: cause["share"] for cause in causes if cause["share"] is not None}
