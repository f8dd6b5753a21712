"""Picks results apart."""

import base64
import gzip
import json
import re
from pathlib import PureWindowsPath

import pytest


def only(report):
    (subject,) = report.subjects
    return subject


def shares(subject):
    return {cause.id: cause.share for cause in subject.causes}


def cause(subject, name):
    (found,) = [cause for cause in subject.causes if cause.id == name]
    return found


def warning(report, code):
    return " ".join(notice.message for notice in report.warnings if notice.code == code)


def where(row):
    return PureWindowsPath(row.file).name if row.file else None, row.line


def line_shares(rows):
    return {where(row): row.share for row in rows if row.share}


def assert_conserved(subject):
    parts = [cause for cause in subject.causes if not cause.indicator and cause.share is not None]
    for parent, share in {None: 1, **{cause.id: cause.share for cause in parts}}.items():
        if children := [cause.share for cause in parts if cause.parent == parent]:
            assert sum(children) == pytest.approx(share, abs=1e-9), parent
    for rows in [subject.lines, *(cause.lines for cause in subject.causes)]:
        assert not rows or sum(row.share for row in rows) == pytest.approx(1)


def page_data(html):
    packed = re.search(r'id="data">([^<]*)<', html)[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))
