"""Findings as SARIF 2.1.0, which code hosts show beside the lines.

GitHub refuses a whole upload if one result lacks a file or a line. So a finding about a whole kernel or
program is put on its hottest line, and on line 1 of a made-up file if the input has no lines at all.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote

from whystall.analysis.diff.results import Diff, RowChange
from whystall.analysis.results import Finding, Line, Report
from whystall.hardware.rule import topic
from whystall.profile import ProfileWarning
from whystall.reports import json, words

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_UNKNOWN_FILE = "unknown-source-file"
# A finding with a smaller expected gain has the level "note".
_MIN_GAIN_OF_A_WARNING = 0.05


class _Result(NamedTuple):
    subject: str
    finding: Finding
    fallback_places: Sequence[Finding | Line | RowChange]
    """The first of these that has a line stands in if the finding has none."""


def render(report: Report) -> bytes:
    results = [
        _Result(subject.short_name, finding, subject.lines)
        for subject in report.subjects
        for finding in subject.findings
    ]
    return _log(results, report.warnings)


def render_diff(diff: Diff) -> bytes:
    """List only the findings that cost more time than before, which are those that trip `--fail-on`."""
    results = []
    for pair in diff.subjects:
        hottest = sorted((row for row in pair.rows if row.share_after), key=lambda row: -row.share_after)
        results += [
            _Result(pair.short_name, finding, [*hottest, *pair.findings_new]) for finding in pair.findings_new
        ]
    for kernel in diff.only_after:
        results += [_Result(kernel.short_name, finding, kernel.findings) for finding in kernel.new_findings]
    return _log(results, diff.warnings)


def _log(results: Sequence[_Result], warnings: Iterable[ProfileWarning]) -> bytes:
    rules = list(dict.fromkeys(result.finding.rule for result in results))
    driver = {"name": "whystall", "version": version("whystall"), "rules": list(map(_rule, rules))}
    notifications = [
        {"level": "warning", "descriptor": {"id": warning.code}, "message": _message(warning.message)}
        for warning in warnings
    ]
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": [_result(result, rules.index(result.finding.rule)) for result in results],
    }
    return json.render({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(name: str) -> dict[str, Any]:
    explanation = topic(name).explanation
    texts = {
        "shortDescription": explanation.summary,
        "fullDescription": explanation.meaning,
        "help": explanation.confirm,
    }
    descriptions = {key: {"text": " ".join(text.split())} for key, text in texts.items()}
    return {"id": name, **descriptions, "properties": {"tags": ["performance"]}}


def _result(result: _Result, rule_index: int) -> dict[str, Any]:
    subject, finding, _ = result
    function = {"name": finding.function or subject, "kind": "function"}
    # The fingerprint must stay the same from run to run, though lines move and figures change.
    name_after = subject.rpartition(" → ")[2]
    fingerprint = hashlib.sha256(f"{finding.rule} {name_after}".encode(errors="replace")).hexdigest()
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": "warning" if (finding.gain.headline.expected or 0) >= _MIN_GAIN_OF_A_WARNING else "note",
        "message": _message(
            f"{finding.title} in {subject}: {words.gain(finding.gain)}. {finding.evidence} {finding.fix}"
        ),
        "locations": [{"logicalLocations": [function], "physicalLocation": _physical_location(result)}],
        "partialFingerprints": {"ruleAndSubject/v1": fingerprint[:32]},
        "properties": {"expectedGain": finding.gain.expected, "gainAtMost": finding.gain.at_most},
    }


def _physical_location(result: _Result) -> dict[str, Any]:
    for place in (result.finding, *result.fallback_places):
        if place.file and place.line:
            snippet = {"snippet": {"text": place.text}} if place.text else {}
            return {
                "artifactLocation": {"uri": _uri(place.file)},
                "region": {"startLine": place.line} | snippet,
            }
    file = next((place.file for place in (result.finding, *result.fallback_places) if place.file), None)
    return {"artifactLocation": {"uri": _uri(file) if file else _UNKNOWN_FILE}, "region": {"startLine": 1}}


def _message(text: str) -> dict[str, str]:
    """Escape square brackets, which would make a link, and braces, which would make a placeholder."""
    return {"text": re.sub(r"[\[\]]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")}


def _uri(file: str) -> str:
    """A file under the working folder gets a relative URI, by which a host finds it in a checkout."""
    path, here = PurePosixPath(file.replace("\\", "/")), PurePosixPath(Path.cwd().as_posix())
    if path.is_relative_to(here):
        return quote(str(path.relative_to(here)))
    is_absolute = re.match("/|[A-Za-z]:/", str(path))
    return f"file:///{quote(str(path).lstrip('/'), safe='/:')}" if is_absolute else quote(str(path))
