"""The header of a perf.data, and the repair of one that was cut short. perf itself does not run."""

import struct

from whystall.inputs import Input
from whystall.readers.perf_samples import container


def perf_data(order="<", attributes=(104, 16), records=(120, 32)):
    """One attribute, two records and one feature, all blank. The pairs are declared offsets and sizes."""
    header = struct.pack(f"{order}7Q16xQ24x", int.from_bytes(b"2ELIFREP"), 104, 16, *attributes, *records, 4)
    return (
        header + bytes(16) + struct.pack(f"{order}IHH8x", 9, 0, 16) * 2 + struct.pack(f"{order}QQ8x", 168, 8)
    )


def seeds():
    return [perf_data(), perf_data(">"), perf_data()[:140], b"PERFILE2" + struct.pack("<QIHH", 16, 9, 0, 8)]


def run(data):
    file = Input("input", data)
    if container.recognizes(file):
        with container.on_disk(file) as copy:
            assert copy.path.stat().st_size <= len(data)
