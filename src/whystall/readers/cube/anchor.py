"""Parses anchor.xml, which defines the metrics, the call tree and the locations, without recursion."""

import io
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias
from xml.parsers import expat

from whystall import limits
from whystall.inputs import Input
from whystall.inputs.compression import decompressing

# The first files of version 4 have the tags of version 3.
_RENAMED = {"process": "locationgroup", "thread": "location"}
_DEFINITIONS = {"metric", "region", "cnode", "systemtreenode", "node", "locationgroup", "location"}
_TEXTS = {"name", "mangled_name", "role", "uniq_name", "disp_name", "dtype", "uom", "val"}
_TEXTS |= {"class", "rank", "type"}
# One field may be used for a million locations or calls. Only the names of functions are longer.
_LONGEST_FIELD = 4096
_NUMBER = re.compile("[0-9]{1,9}")
# CubeWriter does not quote the attributes of formulas, and copies names byte for byte.
_FORMULA_ATTRIBUTES = re.compile(r"(?<=<cubepl) [^<>]*|(?<=<cubeplaggr) [^<>]*")
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(eq=False, slots=True)
class Definition:
    number: int
    parent: "Definition | None" = field(repr=False)
    fields: dict[str, str]
    """Its attributes, the texts of its children, and the values of its `attr` children by their keys."""

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "")

    def whole(self, name: str) -> int | None:
        """None unless the field is a number from 0 up."""
        return int(self[name]) if _NUMBER.fullmatch(self[name]) else None


Anchor: TypeAlias = defaultdict[str, dict[int, Definition]]
"""By tag and then by number, in the order of the file."""


def read_anchor(file: Input, members: Mapping[str, memoryview]) -> Anchor:
    if "anchor.xml" not in members:
        if inner := next((name for name in members if name.endswith(("/anchor.xml", ".cubex"))), None):
            raise file.error(f"it is an archive that holds {inner}. Unpack it, and give the .cubex file")
        raise file.error("the file is truncated: it has no anchor.xml, which is written last")
    text = decompressing(io.BytesIO(members["anchor.xml"]), file.name).read().decode(errors="replace")
    return _Parser(file).parse(_NOT_XML.sub("\ufffd", _FORMULA_ATTRIBUTES.sub("", text)))


class _Parser:
    def __init__(self, file: Input) -> None:
        self._file, self._anchor = file, Anchor(dict)
        self._open: list[Definition | None] = [None]
        self._text: list[str] = []

    def parse(self, text: str) -> Anchor:
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.buffer_text = self._text.append, True
        # Only there can entities be declared.
        parser.StartDoctypeDeclHandler = self._refuse_doctype
        try:
            parser.Parse(text, True)
        except expat.ExpatError as error:
            raise self._file.error(f"its anchor.xml is damaged: {error}") from None
        return self._anchor

    def _refuse_doctype(self, *_: object) -> None:
        raise self._file.error("its anchor.xml has a DOCTYPE, for XML entities, which Cube never writes")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) > limits.TREE_DEPTH:
            raise self._file.error(f"its anchor.xml is deeper than the limit of {limits.TREE_DEPTH:,} levels")
        self._text.clear()
        attributes = {name: value[:_LONGEST_FIELD] for name, value in attributes.items()}
        tag, around = _RENAMED.get(tag, tag), self._open[-1]
        if tag == "attr" and around:
            around.fields.setdefault(attributes.get("key", ""), attributes.get("value", ""))
        # Cube hides a ghost metric, and numbers it apart from the others.
        is_wanted = tag in _DEFINITIONS and attributes.get("viztype") != "GHOST"
        self._open.append(self._define(tag, attributes, around) if is_wanted else None)

    def _define(self, tag: str, attributes: dict[str, str], around: Definition | None) -> Definition:
        number, table = attributes.get("id") or attributes.get("Id", ""), self._anchor[tag]
        if not _NUMBER.fullmatch(number):
            raise self._file.error(f"its anchor.xml is damaged: a {tag} has no valid id")
        if int(number) in table:
            raise self._file.error(f"its anchor.xml is damaged: {tag} {number} is defined twice")
        return table.setdefault(int(number), Definition(int(number), around, attributes))

    def _end(self, tag: str) -> None:
        self._open.pop()
        if tag in _TEXTS and (around := self._open[-1]):
            is_function = tag == "name" and self._anchor["region"].get(around.number) is around
            around.fields[tag] = "".join(self._text).strip()[: None if is_function else _LONGEST_FIELD]
        self._text.clear()
