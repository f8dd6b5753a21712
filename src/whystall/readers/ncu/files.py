"""Tells Nsight Compute's kinds of file apart, and reads them as one run."""

from collections.abc import Sequence

from whystall.inputs import Input
from whystall.profile import Profile
from whystall.readers.ncu import metric_pages, report, source_page
from whystall.readers.ncu.assemble import assemble
from whystall.readers.ncu.attach import attach
from whystall.readers.ncu.join import merged
from whystall.readers.ncu.launch import Run


def recognizes(file: Input) -> bool:
    return report.recognizes(file) or metric_pages.recognizes(file) or source_page.recognizes(file)


def read(files: Sequence[Input]) -> Profile:
    run, source_pages = Run(), []
    for file in files:
        if report.recognizes(file):
            run.launches += report.read(file, run)
        elif metric_pages.recognizes(file):
            run.launches += metric_pages.read(file)
        else:
            source_pages.append(file)
    functions = merged(function for file in source_pages for function in source_page.read(file, run))
    if not run.launches:
        run.launches = functions
    else:
        run.launches = merged(run.launches)
        if functions:
            attach(run, functions, ", ".join(file.name for file in source_pages))
    return assemble(run)
