"""rocprofv3's PC samples. A row says where one wave was and, if it is stochastic, why it did not issue.

There are millions of rows but few distinct cells, so each distinct cell is interpreted once.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whystall.inputs import Input
from whystall.profile import Frame, ProfileWarning
from whystall.profile.vocabulary import UNACCOUNTED
from whystall.readers.tables import SPREADSHEET_DIGITS, Row, line_with, stream_table
from whystall.symbols.names import file_name

_COLUMNS = ("dispatch_id", "exec_mask", "instruction", "instruction_comment")
_STOCHASTIC_COLUMNS = ("wave_issued_instruction", "instruction_type", "stall_reason")
_HEADER = line_with(*_COLUMNS)
_BOOLEANS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}
_ENUM_PREFIX = re.compile("rocprofiler_pc_sampling_instruction_(type|not_issued_reason)_")
_FILE_AND_LINE = re.compile(r"(.+):([0-9]{1,9})")
# The hardware has 4 bits for a reason.
_MAX_REASONS = 32


class WaveState(NamedTuple):
    """Where a wave was, and what it did there."""

    instruction: str
    comment: str
    has_issued: bool | None = None
    """A sample by a host trap does not say."""
    instruction_type: str = ""
    """This is known only if the wave issued."""
    stall_reason: str = ""
    """This is known only if it did not."""

    @property
    def is_decoded(self) -> bool:
        return not self.comment.startswith("Unrecognized code object")

    def frames(self, kernel: str) -> list[Frame]:
        """A comment is `file:line`. Later versions add ` -> file:line` for each call that inlined it."""
        if not self.is_decoded:
            return [Frame(kernel), Frame("(unrecognized code)")]
        frames: list[Frame] = []
        for place in reversed(self.comment.split(" -> ")):
            found = _FILE_AND_LINE.fullmatch(place)
            file, line = (found[1], int(found[2])) if found else ("", 0)
            name = f"(inlined from {file_name(file) or 'elsewhere'})" if frames else kernel
            frames.append(Frame(name, file, line, inlined=bool(frames)))
        return frames


@dataclass
class Samples:
    """The arrays have an entry for each sample. The first three are positions in the lists."""

    dispatch: "array[int]" = field(default_factory=lambda: array("q"))
    state: "array[int]" = field(default_factory=lambda: array("q"))
    mask: "array[int]" = field(default_factory=lambda: array("q"))
    wave_count: "array[int]" = field(default_factory=lambda: array("q"))
    """This many waves were on its compute unit. It is 0 if that is not known."""
    dispatches: list[tuple[int, int]] = field(default_factory=list)
    """Each is the number of a process, and an id within it."""
    states: list[WaveState] = field(default_factory=list)
    masks: list[str] = field(default_factory=list)


# ---- Parsing


def has_samples(file: Input) -> bool:
    """Most files are not ours, and a plain search says so much sooner than the pattern."""
    head = file.head()
    has_column = "Instruction_Comment" in head or "instruction_comment" in head.lower()
    return has_column and bool(_HEADER.search(head))


def read_samples(files_by_process: Mapping[int, Input]) -> Samples:
    samples = Samples()
    for process, file in files_by_process.items():
        _add_rows(file, process, samples)
        if len({state.has_issued is None for state in samples.states}) > 1:
            raise file.error(
                "host-trap and stochastic samples are taken at different rates, and do not add up"
            )
        if len({state.stall_reason for state in samples.states}) > _MAX_REASONS:
            raise file.error(f"it has over {_MAX_REASONS} stall reasons, which is more than a GPU can give")
    return samples


def _add_rows(file: Input, process: int, samples: Samples) -> None:
    _, rows = stream_table(file, _HEADER)
    header = Row(*next(rows))
    names, width = _column_names(file, header), header.width
    state_columns = ["instruction", "instruction_comment"]
    state_columns += _STOCHASTIC_COLUMNS if "wave_issued_instruction" in names else ()
    state_cells = itemgetter(*map(names.index, state_columns))
    dispatch_column, mask_column = names.index("dispatch_id"), names.index("exec_mask")
    waves_column = names.index("wave_count") if "wave_count" in names else None
    # Each of these maps the text of a cell to what the arrays hold for it.
    dispatches, masks, wave_counts = dict[str, int](), dict[str, int](), dict[str, int]()
    states: dict[tuple[str, ...], int] = {}
    for line, (last_line, cells) in enumerate(rows, header.line + 1):
        if last_line != line:
            raise file.error(f"line {line} ends inside a cell")
        if len(cells) < width or cells[dispatch_column] not in dispatches:
            if (dispatch_id := _dispatch_id(file, Row(line, cells), dispatch_column, width)) is None:
                continue
            dispatches[cells[dispatch_column]] = len(samples.dispatches)
            samples.dispatches.append((process, dispatch_id))
        if (state := state_cells(cells)) not in states:
            states[state] = len(samples.states)
            samples.states.append(_parse_state(file, line, [cell.strip() for cell in state]))
        if (mask := cells[mask_column]) not in masks:
            masks[mask] = len(samples.masks)
            samples.masks.append(mask.strip())
        if (waves := "" if waves_column is None else cells[waves_column]) not in wave_counts:
            wave_counts[waves] = Row(line, cells).whole_number(waves_column) or 0
        samples.dispatch.append(dispatches[cells[dispatch_column]])
        samples.state.append(states[state])
        samples.mask.append(masks[mask])
        samples.wave_count.append(wave_counts[waves])


def _column_names(file: Input, header: Row) -> list[str]:
    names = header.names()
    if not set(names) >= set(_COLUMNS):
        raise file.error(f"line {header.line} does not separate its columns in one way")
    absent = [name for name in _STOCHASTIC_COLUMNS if name not in names]
    if absent and "wave_issued_instruction" in names:
        raise file.error(f"it has no column {absent[0].title()}")
    return names


def _dispatch_id(file: Input, row: Row, column: int, width: int) -> int | None:
    """Give None for a row that is no sample: an empty one, the header again, a prompt or program output."""
    number, has_timestamp = row.whole_number(column), re.fullmatch(r"[0-9][0-9.,Ee+]{5,}", row.get(0))
    if len(row.cells) < width:
        if has_timestamp or number is not None:
            row.require_width(file, width)
        return None
    if number is None and (has_timestamp or row.get(column).lower() not in ("", "dispatch_id")):
        raise file.error(f"line {row.line}: '{row.get(column)}' is no Dispatch_Id")
    return number


def _parse_state(file: Input, line: int, cells: list[str]) -> WaveState:
    instruction, comment, *stochastic = cells
    if not stochastic:
        return WaveState(instruction, comment)
    issued, instruction_type, reason = stochastic
    if (has_issued := _BOOLEANS.get(issued.lower())) is None:
        raise file.error(f"line {line}: Wave_Issued_Instruction is '{issued}', not 0 or 1")
    # Both the type and the reason are always filled in, but only one of them means something.
    if has_issued:
        return WaveState(instruction, comment, True, _ENUM_PREFIX.sub("", instruction_type.lower()))
    if not re.fullmatch(r"[a-z0-9_]{0,64}", name := _ENUM_PREFIX.sub("", reason.lower())):
        raise file.error(f"line {line}: '{reason}' is no stall reason")
    return WaveState(instruction, comment, False, stall_reason=name)


# ---- The metrics of hardware/models/amd.toml

_CAUSES = {
    "no_instruction_available": "no_instruction",
    "barrier_wait": "barrier",
    "sleep_wait": "sleeping",
    "other_wait": "misc",
    "other": "misc",
    "none": UNACCOUNTED,
    "": UNACCOUNTED,
    # A reason that is new to us keeps its name, unless another node of the tree has it.
    **{name: f"reason_{name}" for name in ("selected", "issued", "useful", "idle_lanes", "stalled", "idle")},
}
# A counter of outstanding instructions is an operand of s_waitcnt, or since gfx12 a part of the opcode.
_WAIT_COUNTER = re.compile(r"(?<![a-z])([a-z]+)cnt")
_WAIT_COUNTERS = {
    **dict.fromkeys(("vm", "vs", "load", "store", "sample", "bvh"), "vector_memory"),
    "lgkm": "lds_or_scalar",
    "ds": "lds",
    "km": "scalar_memory",
}
_MATRIX_OPCODE = "v_(mfma|smfmac|wmma|swmmac)"
_PIPELINES = {
    _MATRIX_OPCODE: "matrix_units",
    "v_": "vector_alu",
    "ds_": "lds",
    "(global|flat|t?buffer|scratch|image)_": "vector_memory",
    "s_": "scalar_units",
}
_VECTOR_TYPES = ("valu", "dual_valu", "tex", "flat", "lds", "lds_direct", "export")
# Of the GPUs with stochastic sampling, only CDNA 3 and 4 spell instructions so. Their waves have 64 lanes.
_WAVE64_INSTRUCTION = re.compile(r"\w+_dword|v_mfma|ds_(read|write)|s_waitcnt |\w+_saveexec_b64")
_WAVE32_INSTRUCTION = re.compile(r"\w+_saveexec_b32|v_cmp\w+ vcc_lo|v_dual_")


def sample_metrics(samples: Samples) -> tuple[dict[str, NDArray[np.generic]], list[ProfileWarning]]:
    """Give what each sample adds to each metric."""
    states, state = samples.states, np.array(samples.state, np.int64)
    if not states:
        return {}, []
    if states[0].has_issued is None:
        return {"samples": np.ones(len(state), bool)}, []
    counted_states = defaultdict[str, list[int]](list, {"samples.selected": [], "samples_not_issued": []})
    for number, each in enumerate(states):
        for name in _metrics_counting(each):
            counted_states[name].append(number)
    metrics: dict[str, NDArray[np.generic]] = {
        name: np.isin(np.arange(len(states)), counted_states[name])[state] for name in sorted(counted_states)
    }
    if min(samples.wave_count) > 0:
        metrics["resident_waves"] = np.array(samples.wave_count)
    if (masks := _parse_masks(samples.masks)) is None:
        problem = "Exec_Mask has lost digits, as it does in a spreadsheet. Give the file that rocprofv3 wrote"
    elif (lanes := _wave_size(masks, states)) is None:
        problem = "the samples do not settle whether waves have 32 or 64 lanes"
    else:
        idle = np.array([1 - mask.bit_count() / lanes for mask in masks])[samples.mask]
        return metrics | {"samples_in_idle_lanes": idle * np.array(list(map(_heeds_mask, states)))[state]}, []
    return metrics, [ProfileWarning("not-counted", f"Idle lanes are not known: {problem}.")]


def _metrics_counting(state: WaveState) -> Iterator[str]:
    if state.has_issued:
        yield "samples.selected"
        return
    yield "samples_not_issued"
    yield f"samples.{_CAUSES.get(state.stall_reason, state.stall_reason)}"
    if state.stall_reason == "waitcnt":
        yield f"waited_for.{_waited_for(state.instruction)}"
    elif state.stall_reason == "arbiter_not_win":
        yield f"contended.{_pipeline(state.instruction)}"
    elif state.stall_reason == "arbiter_win_ex_stall":
        yield f"pushed_back.{_pipeline(state.instruction)}"


def _waited_for(instruction: str) -> str:
    counters = _WAIT_COUNTER.findall(instruction.removeprefix("s_waitcnt"))
    kinds = {_WAIT_COUNTERS.get(counter, "other") for counter in counters} or {"other"}
    return kinds.pop() if len(kinds) == 1 else "several"


def _pipeline(instruction: str) -> str:
    return next((name for start, name in _PIPELINES.items() if re.match(start, instruction)), "other")


def _heeds_mask(state: WaveState) -> bool:
    """Tell whether the EXEC mask says how many lanes an issued instruction works for."""
    ignores_mask = re.match(f"{_MATRIX_OPCODE}|v_(read|readfirst|write)lane", state.instruction)
    return state.instruction_type in _VECTOR_TYPES and not ignores_mask


def _parse_masks(cells: Sequence[str]) -> list[int] | None:
    """Give None if a spreadsheet wrote long masks as 1.84467E+19, or with zeros for their last digits."""
    are_whole = all(re.fullmatch("[0-9]{1,20}", cell) and int(cell) < 1 << 64 for cell in cells)
    last_digits = "".join(cell[SPREADSHEET_DIGITS:] for cell in cells)
    are_rounded = last_digits and not last_digits.strip("0")
    return list(map(int, cells)) if are_whole and not are_rounded else None


def _wave_size(masks: Sequence[int], states: Sequence[WaveState]) -> int | None:
    """Infer how many lanes a wave has, which the file does not say."""
    instructions = {state.instruction for state in states}
    has_64 = any(mask >> 32 for mask in masks) or any(map(_WAVE64_INSTRUCTION.match, instructions))
    has_32 = any(map(_WAVE32_INSTRUCTION.match, instructions))
    if has_64 == has_32:
        return None
    return 64 if has_64 else 32
