"""The parts of a report's text that only a GPU's timeline has."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from whystall.analysis.results import KernelTime, Subject
from whystall.escaping import printable
from whystall.reports import words
from whystall.reports.text.blocks import wrapped_lines

_LEVEL_1 = {"kernels": "kernels", "copies": "copies", "gpu_idle": "idle"}
_CELL_WIDTH = 9
_UNDER_KERNEL = " " * 11


def with_most_to_gain(subjects: Sequence[Subject]) -> Subject:
    """Choose the one GPU to show in full. The kernels' reports stand under it in short."""
    gpus = (subject for subject in subjects if subject.kind == "timeline")
    return max(
        gpus, key=lambda gpu: round(gpu.findings[0].gain.headline.expected or 0, 2) if gpu.findings else -1
    )


def gpu_table(gpus: Sequence[Subject], width: int) -> Iterator[Text]:
    """Set the GPUs side by side, where a rank that differs stands out."""
    name_width = min(max(len(gpu.short_name) for gpu in gpus), width // 2)
    columns = {"compute": "compute", "communication": "comm.", "copies": "copies", "gpu_idle": "idle"}
    yield Text(" " * name_width + _cells("time", *columns.values()), "bold")
    for gpu in gpus:
        shares = {cause.id: cause.share for cause in gpu.causes}
        cells = (words.percent(shares.get(cause, 0)) if shares else "" for cause in columns)
        row = words.padded(gpu.short_name, name_width) + _cells(words.duration(gpu.seconds), *cells)
        yield Text(row.rstrip())


def step_table(gpu: Subject, *, show_all: bool) -> Iterator[Text]:
    rows = [*gpu.phases, *(gpu.timeline if show_all else [])]
    name_width = max((len(row.name or "") for row in rows), default=0) + 2
    if len(rows) > 1:
        yield Text.assemble(("steps".ljust(name_width), "bold"), (_cells("time", *_LEVEL_1.values()), "dim"))
        for row in rows:
            shares = (words.percent(row.shares[cause]) for cause in _LEVEL_1)
            yield Text(f"  {row.name}".ljust(name_width) + _cells(words.duration(row.seconds), *shares))


def kernel_table(gpu: Subject, width: int) -> Iterator[Text]:
    if gpu.kernels:
        whole = "the elapsed time" if gpu.causes else "all GPU time"
        yield Text.assemble(("kernels", "bold"), (f" · share of {whole}", "dim"))
    for kernel in gpu.kernels:
        line = Text(f"{words.percent(kernel.share):>7} {words.duration(kernel.seconds):>8}")
        line.append(f" {kernel.launches:>6,}x  ", "dim")
        yield line.append(words.clipped(kernel.short_name, width - len(line)), "dim" if kernel.folded else "")
        yield from _own_report(kernel, width)
    if gpu.record_command:
        yield Text("To see why they stall, record them, and give that report with this file:", "green")
        yield Text(f"  {printable(gpu.record_command)}", "green")


def in_short(gpu: Subject, width: int) -> list[Text]:
    """Sum up the timeline that a report of kernels has beside them."""
    shares = {cause.id: cause.share for cause in gpu.causes}
    parts = ", ".join(f"{name} {words.percent(shares.get(cause))}" for cause, name in _LEVEL_1.items())
    text = f"{gpu.short_name} over {words.duration(gpu.seconds)}: {parts}."
    for finding in gpu.findings[:1]:
        text += f" {finding.title} [{finding.rule}]: {words.gain_of_a_fix(finding.gain)}."
    return wrapped_lines(text, width)


def _own_report(kernel: KernelTime, width: int) -> Iterator[Text]:
    yield from wrapped_lines(kernel.summary or "", width, "dim", _UNDER_KERNEL)
    if finding := kernel.finding:
        place = f", {words.place(finding.file, finding.line)}" if finding.line else ""
        whole = "On this GPU" if finding.gain.steady else "Of this GPU's time"
        text = f"{finding.title}{place}. {whole}, {words.gain_of_a_fix(finding.gain)}."
        yield from wrapped_lines(text, width, "green", _UNDER_KERNEL)


def _cells(*cells: str) -> str:
    return "".join(cell.rjust(_CELL_WIDTH) for cell in cells)
