"""Packs a report or a comparison, with scripts and style, into one file that can reach no network.

`scripts/types.js` describes the data as the scripts see it.
"""

import base64
import gzip
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2
import msgspec
from markupsafe import Markup
from msgspec.structs import asdict, replace

from whystall.analysis.diff.results import CauseChange, Comparison, RowChange, amounts
from whystall.analysis.page.calls import shortened
from whystall.analysis.page.results import DiffPage, Page, SourceFile
from whystall.analysis.results import Finding, Gain, Subject
from whystall.profile import Tuning
from whystall.reports import changes, tunings, words
from whystall.reports.highlighting import highlight

_FOLDER = files(__package__)
_START_SCRIPT = 'import "page/main.js";'


class _WordedGain(Gain, frozen=True):
    text: str = ""
    is_worthwhile: bool = False


def render(page: Page) -> bytes:
    data = {
        "kind": "report",
        "warnings": page.warnings,
        "subjects": list(map(_with_worded_gains, page.subjects)),
        "calls": page.calls,
        "sentences": list(map(_sentences, page.subjects)),
        "rule_totals": [
            {**asdict(total), "text": words.rule_total(total)}
            for total in words.notable_totals(page.rule_totals)
        ],
        "tunings": list(map(_tuning, page.tunings)),
        "streams": page.streams,
        "explanations": page.explanations,
        # These two are lists of pairs, because a name such as __proto__ is not safe as a key in JavaScript.
        "files": [(path, _source_file(path, file)) for path, file in page.files.items()],
        "short_names": [(name, shortened(name)) for name in _function_names(page)],
    }
    return document(page.subjects[0].short_name if page.subjects else "", data)


def render_diff(page: DiffPage) -> bytes:
    diff = page.diff
    total = changes.describe_total(diff)
    data = {
        "kind": "diff",
        "inputs": page.inputs,
        "devices": page.devices,
        "warnings": diff.warnings,
        "total": diff.kernel_total and total and {"verdict": diff.kernel_total.verdict, "description": total},
        "unpaired": list(changes.describe_unpaired(diff)),
        "differences": list(changes.other_differences(diff, detailed=())),
        "added": [
            {"short_name": kernel.short_name, "findings": list(map(_worded, kernel.findings))}
            for kernel in diff.only_after
            if kernel.findings
        ],
        "pairs": list(map(_pair, diff.subjects)),
        "explanations": page.explanations,
    }
    return document(diff.subjects[0].short_name if diff.subjects else "diff", data)


def document(title: str, data: Mapping[str, object]) -> bytes:
    """The data is compressed and in base64, so no name in it can be taken for markup."""
    style, imports = _asset("page.css"), _import_map()
    policy = (
        f"default-src 'none'; script-src data: {_policy_hash(imports)} {_policy_hash(_START_SCRIPT)}; "
        f"style-src {_policy_hash(style)}; img-src data:; base-uri 'none'; form-action 'none'"
    )
    template = jinja2.Environment(autoescape=True).from_string(_asset("page.html"))
    return template.render(
        title=title,
        policy=policy,
        style=Markup(style),
        imports=Markup(imports),
        start=Markup(_START_SCRIPT),
        data=_base64(gzip.compress(msgspec.json.encode(data), compresslevel=6, mtime=0)),
    ).encode(errors="replace")


def _with_worded_gains(subject: Subject) -> Subject:
    kernels = [replace(each, finding=each.finding and _worded(each.finding)) for each in subject.kernels]
    return replace(subject, findings=list(map(_worded, subject.findings)), kernels=kernels)


def _worded(finding: Finding) -> Finding:
    gain = finding.gain
    worded = _WordedGain(**asdict(gain), text=words.gain(gain), is_worthwhile=words.is_worthwhile(gain))
    return replace(finding, gain=worded)


def _sentences(subject: Subject) -> dict[str, object]:
    return {
        "facts": words.facts(subject),
        "length": words.length(subject),
        "line_shares": words.line_shares(subject),
        "range": words.likely_range(subject),
        "launched": words.launch_sites(subject),
        "together": words.together(subject),
    }


def _tuning(tuning: Tuning) -> dict[str, object]:
    table = tunings.trial_table(tuning)
    return {"kernel": tuning.kernel, "note": tunings.describe_tuning(tuning), **table._asdict()}


def _function_names(page: Page) -> list[str]:
    names: set[str | None] = set()
    for subject in page.subjects:
        for places in (subject.lines, subject.hot_functions, subject.hot_path, subject.findings):
            names.update(place.function for place in places)
        names.update(function.name for function in subject.functions)
        names.update(place.function for cause in subject.causes for place in cause.functions)
    return sorted(filter(None, names))


def _source_file(path: str, file: SourceFile) -> dict[str, object]:
    rows = highlight(path, file.lines) if file.lines else []
    return {"state": file.state, "lines": {number: rows[number - 1] for number in file.shown}}


def _pair(pair: Comparison) -> dict[str, object]:
    return {
        "short_name": pair.short_name,
        "seconds_before": pair.seconds_before,
        "seconds_after": pair.seconds_after,
        "verdict": pair.verdict,
        "short_verdict": changes.short_verdict(pair),
        "description": changes.describe_pair(pair),
        "differences": pair.differences,
        "main_causes": _change_rows(changes.changed_causes(pair)),
        "main_rows": _change_rows(changes.changed_rows(pair)),
        "causes": _change_rows(changes.changed_causes(pair, show_all=True)),
        "rows": _change_rows(pair.rows),
        "calls": _change_rows(pair.calls),
        "findings_gone": pair.findings_gone,
        "findings_new": list(map(_worded, pair.findings_new)),
        "findings_uncovered": list(map(_worded, pair.findings_uncovered)),
    }


def _change_rows(rows: Sequence[changes.Change]) -> list[dict[str, object]]:
    """All the bars of a table are amounts, or else all are shares. What a side lacks has no bar."""
    has_amounts = any(map(amounts, rows))
    table: list[dict[str, object]] = []
    for row, depth in zip(rows, changes.depths(rows), strict=True):
        before, after = row.share_before, row.share_after
        if has_amounts:
            before, after = amounts(row) or (row.seconds_before, row.seconds_after)
        table.append(
            {
                "name": changes.row_name(row),
                "depth": depth,
                "cells": changes.cells(row),
                "verdict": row.verdict,
                "ratio": changes.ratio(row),
                "is_rest": bool(row.folded),
                "before": before,
                "after": after,
                "cause": row.id if isinstance(row, CauseChange) else None,
                "text": row.text if isinstance(row, RowChange) else None,
            }
        )
    return table


def _asset(name: str) -> str:
    return (_FOLDER / "assets" / name).read_text("utf-8")


def _import_map() -> str:
    """A module at a data: URL has no folder, so its relative imports become names in the map."""
    modules = {
        f"page/{file.name}": file.read_text("utf-8").replace(' from "./', ' from "page/')
        for file in (_FOLDER / "scripts").iterdir()
        if file.name.endswith(".js") and file.name != "types.js"
    }
    urls = {name: f"data:text/javascript;base64,{_base64(text.encode())}" for name, text in modules.items()}
    return json.dumps({"imports": urls}, sort_keys=True)


def _policy_hash(text: str) -> str:
    return f"'sha256-{_base64(hashlib.sha256(text.encode()).digest())}'"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
