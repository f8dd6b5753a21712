"""Finds the members of the tar archive, in place. Nothing is extracted."""

import re
import tarfile
import warnings

from pycubexr.utils.custom_tarinfo import TarInfoWithoutCheck

from whystall.inputs import Input

# A member of 8 GiB or more has its size in a header of its own.
_PAX_SIZE = re.compile(rb"^[0-9]+ size=([0-9]{1,20})$", re.MULTILINE)


def members(file: Input) -> dict[str, memoryview]:
    found, data, at, announced = {}, memoryview(file.data), 0, None
    while (block := bytes(data[at : at + tarfile.BLOCKSIZE])).strip(b"\0"):
        header = _header(file, block, at)
        size, at = int(announced[1]) if announced else header.size, at + tarfile.BLOCKSIZE
        if not 0 <= size <= len(data) - at:
            raise file.error(
                f"the file is truncated: {header.name} declares {size:,} bytes, and {len(data) - at:,} follow"
            )
        content = data[at : at + size]
        announced = _PAX_SIZE.search(content) if header.type == tarfile.XHDTYPE else None
        if header.isreg():
            found[header.name.removeprefix("./")] = content
        at += size + -size % tarfile.BLOCKSIZE
    return found


def _header(file: Input, block: bytes, at: int) -> tarfile.TarInfo:
    if len(block) < tarfile.BLOCKSIZE:
        raise file.error("the file is truncated: it ends within a tar header")
    try:
        # CubeWriter 4.8 wrote wrong checksums, of which pycubexr warns.
        with warnings.catch_warnings(action="ignore"):
            header: tarfile.TarInfo = TarInfoWithoutCheck.frombuf(block, "utf-8", "replace")
    except (tarfile.HeaderError, ValueError):
        raise file.error(f"the file is damaged: there is no tar header at byte {at:,}") from None
    return header
