"""Writes small cubins without nvcc, after the ELF and DWARF 2 specifications."""

import struct

KERNEL, CODE_SECTION = "_Z6kernelPf", 6
PROGBITS, SYMTAB, STRTAB, RELA, NOBITS = 1, 2, 3, 4, 8
_HEADER_SIZE = 64


def cubin(sequences, instructions=4, functions=None, names=b"inlined\0", files=b"/src\0\0k.cu\0\1\0\0\0"):
    """Its code is blank. `functions` are (symbol, first instruction, count), and the first has the lines."""
    symbols, strings = [bytes(24)], bytearray(1)
    for symbol, first, count in functions or [(KERNEL, 0, instructions)]:
        symbols.append(struct.pack("<IBxHQQ", len(strings), 0x12, CODE_SECTION, 16 * first, 16 * count))
        strings += symbol.encode() + b"\0"
    lines, anchors = _line_unit(sequences, files)
    relocations = b"".join(struct.pack("<QIIq", anchor, 2, 1, 0) for anchor in anchors)
    return _elf(
        (".strtab", STRTAB, strings, 0, 0),
        (".symtab", SYMTAB, b"".join(symbols), 1, 24),
        (".debug_line", PROGBITS, lines, 0, 0),
        (".rela.debug_line", RELA, relocations, 2, 24),
        (".debug_str", PROGBITS, names, 0, 0),
        (f".text.{KERNEL}", PROGBITS, bytes(16 * instructions), 0, 0),
    )


def with_section(image, number, **fields):
    """Changes what a section's header declares."""
    changed, (table,) = bytearray(image), struct.unpack_from("<Q", image, 0x28)
    places = {"kind": ("<I", 4), "flags": ("<Q", 8), "size": ("<Q", 32), "link": ("<I", 40)}
    for name, value in fields.items():
        layout, at = places[name]
        struct.pack_into(layout, changed, table + _HEADER_SIZE * number + at, value)
    return bytes(changed)


def _line_unit(sequences, files):
    """A sequence is rows of (instruction, line, the number of the calling row or 0), all rising."""
    header = struct.pack("<BBbBB9B", 1, 1, -5, 14, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1) + files + bytes(4)
    unit, anchors = bytearray(struct.pack("<HI", 2, len(header)) + header), []
    for rows in sequences:
        anchors.append(4 + len(unit) + 3)
        unit += b"\0\x09\x02" + bytes(8)
        at, last_line = 0, 1
        for instruction, line, caller in rows:
            call = b"\x90" + _leb128(caller) + b"\0"
            unit += b"\0" + _leb128(len(call)) + call
            unit += b"\2" + _leb128(16 * (instruction - at)) + b"\3" + _leb128(line - last_line) + b"\1"
            at, last_line = instruction, line
        unit += b"\2\x10\0\1\1"
    return struct.pack("<I", len(unit)) + unit, anchors


def _leb128(number):
    """With room for a sign bit, so that it reads the same as signed and as unsigned."""
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() + 1, 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def _elf(*sections):
    names = b"\0" + b"".join(f"{name}\0".encode() for name, *_ in sections) + b".shstrtab\0"
    body, headers = b"", [bytes(_HEADER_SIZE)]
    for name, kind, data, link, entry_size in [*sections, (".shstrtab", STRTAB, names, 0, 0)]:
        place = names.index(f"\0{name}\0".encode()) + 1, kind, _HEADER_SIZE + len(body), len(data)
        headers.append(struct.pack("<II16xQQI12xQ", *place, link, entry_size))
        body += data
    table = _HEADER_SIZE + len(body), _HEADER_SIZE, _HEADER_SIZE, len(headers), len(headers) - 1
    return struct.pack("<16sHHI16xQ4xH4xHHH", b"\x7fELF\2\1\1", 2, 190, 1, *table) + body + b"".join(headers)
