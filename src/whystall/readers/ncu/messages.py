"""The parts of a report's protobuf messages that we read.

Fields that are not declared are never decoded, so the host's name and environment cannot reach a result.
"""

from typing import Any

from whystall.protobuf import message_classes

_MESSAGES = {
    "BlockHeader": [
        "1 sources uint32",
        "2 results uint32",
        "4 table Table",
        "5 size uint64",
        "7 ranges uint32",
    ],
    "Table": ["1 strings [bytes]"],
    "Source": ["1 reference uint64", "4 cubin bytes", "6 sm uint32", "8 files Files", "9 loaded Functions"],
    "Files": ["1 files [File]"],
    "File": ["1 path bytes", "2 text bytes"],
    "Functions": ["1 functions [Function]"],
    "Function": ["1 symbol bytes", "2 address uint64"],
    "Result": [
        "1 process uint64",
        "5 symbol bytes",
        "6 function bytes",
        "7 demangled bytes",
        "13 metrics [Metric]",
        "15 source Reference",
    ],
    "Reference": ["1 reference uint64"],
    # The file repeats `instances`. Declared as single, protobuf merges them all into one message
    # whose lists are the columns that we want, and no Python object is made for each instruction.
    "Metric": ["1 name uint32", "2 value Values", "3 instances Instances"],
    "Instances": ["1 keys Values", "2 values Values"],
    "Values": [
        "1 strings [bytes]",
        "2 floats [float]",
        "3 doubles [double]",
        "4 u32 [uint32]",
        "5 u64 [uint64]",
    ],
}

_CLASSES = message_classes(_MESSAGES, "proto2")
BlockHeader, Source, Result = _CLASSES["BlockHeader"], _CLASSES["Source"], _CLASSES["Result"]


def numbers(values: Any) -> Any:
    """The list in a `Values` that is in use. A metric's type varies between versions."""
    return values.u64 or values.doubles or values.u32 or values.floats


def addresses(values: Any) -> Any:
    """The list in a `Values`, if it is of whole numbers."""
    return values.u64 or values.u32


def text(field: bytes) -> str:
    return field.decode(errors="replace")
