from dataclasses import replace

import pytest

import whystall
from whystall.profile import ProfileWarning

SAMPLES = """app {0} 1.000000: {1} cpu-clock:
\t    401001 work (app)
\t    401002 main (app)

app {0} 1.500000: 10 cpu-clock:
\t    401003 only_{0} (app)
\t    401002 main (app)

"""


@pytest.fixture
def saved_rank(save, tmp_path):
    def make(rank, work, name=None, warnings=()):
        profile = whystall.read(save(SAMPLES.format(rank + 1, work)))
        tracks = replace(profile.tracks, labels=[{"rank": str(rank)}])
        file = tmp_path / f"{name or rank}.whystall"
        whystall.save(replace(profile, tracks=tracks, warnings=warnings), file)
        return file

    return make


def test_saved_ranks_join_into_one_run(saved_rank, as_json):
    files = saved_rank(1, 300), saved_rank(0, 100)
    rows = {row["name"]: row for row in as_json("top", *files, "--stats")["rows"]}
    assert {name: row["inclusive"] for name, row in rows.items()} == {
        "main": 420,
        "work": 400,
        "only_1": 10,
        "only_2": 10,
    }
    assert (rows["work"]["stats"]["min"], rows["work"]["stats"]["max"]) == (100, 300)
    assert whystall.read(*files).timeline.values["cpu-clock"].value.sum() == pytest.approx(420)


def test_a_warning_names_the_ranks_that_have_it(saved_rank):
    everywhere, lost = ProfileWarning("no-callers", "None."), ProfileWarning("lost-samples", "Lost.")
    files = [saved_rank(rank, 1, warnings=[everywhere, lost][: 1 + (rank > 0)]) for rank in range(3)]
    messages = [warning.message for warning in whystall.read(*files).warnings]
    assert messages == ["None.", "Rank 1: Lost. So too on ranks 2."]


def test_a_rank_keeps_two_warnings_of_one_kind(saved_rank):
    own = [ProfileWarning("missing-file", "No library."), ProfileWarning("missing-file", "No map.")]
    warnings = whystall.read(saved_rank(0, 1), saved_rank(1, 1, warnings=own)).warnings
    assert [warning.message for warning in warnings] == ["Rank 1: No library.", "Rank 1: No map."]


def test_one_rank_twice_is_two_runs(saved_rank, command):
    assert "both hold rank 0" in command("top", saved_rank(0, 1), saved_rank(0, 2, "again"), exit_code=1)
