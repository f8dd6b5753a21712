"""A view as CSV."""

import csv
import io

from msgspec.structs import asdict

from whystall.analysis.views.results import View
from whystall.escaping import spreadsheet_cell


def render(view: View) -> bytes:
    is_tree = view.view in ("top-down", "callers")
    columns = ["depth"] * is_tree + ["name", "file", "line", "module", "inclusive", "exclusive"]
    columns += ["call_file", "call_line"] * is_tree
    first, text = next(iter(view.rows), None), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    more = [*(asdict(first.stats) if first.stats else ()), *(first.derived or ())] if first else []
    writer.writerow(map(spreadsheet_cell, columns + more))
    for row in view.rows:
        cells = [getattr(row, column) for column in columns]
        cells += [*(asdict(row.stats).values() if row.stats else ()), *(row.derived or {}).values()]
        writer.writerow(map(spreadsheet_cell, cells))
    return text.getvalue().encode(errors="replace")
