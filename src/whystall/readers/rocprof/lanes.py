"""How many lanes an EXEC mask has off. The file does not say how many a wave has."""

import re
from collections.abc import Iterable, Sequence

# Of the GPUs with stochastic sampling, only CDNA 3 and 4 spell instructions so, and they are all wave64.
_ONLY_64 = re.compile(r"\w+_dword|v_mfma|ds_(read|write)|s_waitcnt |\w+_saveexec_b64")
_ONLY_32 = re.compile(r"\w+_saveexec_b32|v_cmp\w+ vcc_lo|v_dual_")
_DIGITS_OF_A_SPREADSHEET = 15


class UnknownLanesError(Exception):
    """Says why."""


def idle_parts(cells: Sequence[str], instructions: Iterable[str]) -> list[float]:
    """For each mask, the part of the wave that it has off."""
    masks = _masks(cells)
    distinct = set(instructions)
    has_64 = any(mask >> 32 for mask in masks) or any(map(_ONLY_64.match, distinct))
    has_32 = any(map(_ONLY_32.match, distinct))
    if has_64 == has_32:
        raise UnknownLanesError("the samples do not settle whether waves have 32 or 64 lanes")
    return [1 - mask.bit_count() / (64 if has_64 else 32) for mask in masks]


def _masks(cells: Sequence[str]) -> list[int]:
    """A spreadsheet writes a long one as 1.84467E+19, or with zeros in place of its last digits."""
    are_whole = all(re.fullmatch("[0-9]{1,20}", cell) and int(cell) < 1 << 64 for cell in cells)
    tails = [cell[_DIGITS_OF_A_SPREADSHEET:] for cell in cells if len(cell) > _DIGITS_OF_A_SPREADSHEET]
    if not are_whole or (tails and not "".join(tails).strip("0")):
        raise UnknownLanesError(
            "Exec_Mask has lost digits, as it does in a spreadsheet. Give the file that rocprofv3 wrote"
        )
    return list(map(int, cells))
