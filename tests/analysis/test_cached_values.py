from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import whystall
from tests.builders.calls import calls
from whystall.analysis import cached_values
from whystall.analysis.cached_values import CachedValues
from whystall.analysis.page.page import build_page
from whystall.analysis.report import ReportRequest
from whystall.analysis.source_text import SourceText
from whystall.profile import Entries
from whystall.profile.values import MemoryValues

TRACKS = 8


class Counting:
    def __init__(self, values):
        self.values, self.readings = values, Counter()

    def blocks(self, metric, tracks):
        self.readings.update(tracks.tolist())
        return self.values.blocks(metric, tracks)


@given(st.lists(st.sets(st.integers(0, TRACKS - 1)), max_size=6), st.integers(0, 3 * TRACKS), st.booleans())
@example([{0}, {1}, {2}, {3}, {4}, {5}, set(range(TRACKS))], 3 * TRACKS, True)
def test_any_tracks_get_their_own_entries_however_much_is_cached(requests, room, has_shelves):
    numbers = np.arange(3 * TRACKS)
    stored = Counting(MemoryValues({"time": Entries(numbers // 3, numbers % 3, numbers + 0.5)}))
    cached = CachedValues(stored, TRACKS, room)
    for tracks in requests:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cached_values, "_MIN_ENTRIES_FOR_A_SHELF", 0 if has_shelves else 1000)
            patch.setattr(cached_values, "_ENTRIES_ON_A_SHELF", 13)
            entries = Entries.joined(list(cached.blocks("time", np.array(sorted(tracks), np.int64))))
        expected = [(n // 3, n % 3, n + 0.5) for n in range(3 * TRACKS) if n // 3 in tracks]
        assert list(zip(*entries, strict=True)) == expected
    if room == 3 * TRACKS:
        assert set(stored.readings.values()) <= {1}


def test_a_page_reads_each_rank_once(database):
    profile = whystall.read(database(calls({"main;1;solve;2": [9, 1, 1, 1], "main;3;output;4": [1] * 4})))
    profile = replace(profile, values=Counting(profile.values))
    page, _ = build_page(profile, ReportRequest(), SourceText(profile), None, None)
    assert [finding.rule for finding in page.subjects[0].findings] == ["load-imbalance"]
    assert [spread.count for spread in page.calls[0].spreads] == [4]
    assert profile.values.readings == dict.fromkeys(range(4), 1)
