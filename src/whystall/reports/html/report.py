"""The page of `analyze`."""

from whystall.analysis.page.calls import shortened
from whystall.analysis.page.results import Page, SourceFile
from whystall.reports.html.document import document
from whystall.reports.html.highlighting import highlight


def render(page: Page) -> bytes:
    functions = {
        place.function
        for subject in page.subjects
        for rows in (subject.lines, subject.hot_functions, subject.hot_path, subject.findings)
        for place in rows
    }
    functions |= {place.function for s in page.subjects for cause in s.causes for place in cause.functions}
    data = {
        "kind": "report",
        "warnings": page.warnings,
        "subjects": page.subjects,
        "calls": page.calls,
        "explanations": page.explanations,
        # As pairs, because a name such as __proto__ is not safe as a key in JavaScript.
        "files": [(path, _file(path, file)) for path, file in page.files.items()],
        "short_names": [(name, shortened(name)) for name in sorted(filter(None, functions))],
    }
    return document(page.subjects[0].short_name if page.subjects else "", data)


def _file(path: str, file: SourceFile) -> dict[str, object]:
    rows = highlight(path, file.lines) if file.lines else []
    return {"state": file.state, "lines": {number: rows[number - 1] for number in file.shown}}
