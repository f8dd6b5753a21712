"""What every command that ends in a report does with its profile."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from whystall.cli.output import SAVED, Output
from whystall.cli.workers import workers

if TYPE_CHECKING:
    from whystall.profile import Profile


@dataclass(kw_only=True)
class Reporting:
    """Make it first: it checks the options before any work is done."""

    source_dirs: Sequence[Path]
    limit: int | None
    output_format: str | None
    output: Path | None
    inputs: Sequence[str] = ()
    kernel: str | None = None
    launch: int | None = None
    cpu: str | None = None
    metrics_file: Path | None = None

    def __post_init__(self) -> None:
        from whystall.hardware.cpu import cpu_named

        self.saved = self.output if self.output and self.output.suffix.lower() == SAVED else None
        """Where the profile is to be saved. The report then goes to standard output."""
        self._destination = Output(None if self.saved else self.output, self.output_format, self.inputs)
        if self.cpu is not None:
            cpu_named(self.cpu)

    def show(self, profile: "Profile") -> None:
        from whystall import api
        from whystall.analysis.cpu.choice import CpuChoice
        from whystall.analysis.pruning import Limits
        from whystall.reports import json
        from whystall.reports.text import report as text

        if self.saved:
            api.save(profile, self.saved, source_dirs=self.source_dirs)
        destination, cpu = self._destination, CpuChoice(self.cpu, self.metrics_file)
        limits = text.limits(self.limit) if destination.format == "text" else Limits.uniform(self.limit)
        with workers() as team:
            report = api.report(profile, self.kernel, self.launch, self.source_dirs, limits, cpu, team)
        if destination.format == "json":
            destination.write(json.render(report))
        else:
            destination.write_lines(text.render(report, destination.width, self.limit))
