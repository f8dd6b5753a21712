"""Reading OTF2 traces."""

import random
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import whystall
from tests.builders.saved import VIEWS, saved_bytes
from tests.builders.traces import Metric, sample, write_trace
from whystall.errors import InputError
from whystall.profile import Entries
from whystall.readers import otf2 as reader
from whystall.readers.otf2.archive import open_archive
from whystall.readers.otf2.worker import build_profile

CALLS = "+main 1 +f 2 +g 4 -g -f +g 8 -g +f 16 -f -main"
RANKS = {(0, "main"): "+main 30 -main", (1, "main"): "+main 10 +MPI_Barrier 20 -MPI_Barrier -main"}


@pytest.fixture
def trace(tmp_path):
    return lambda locations, **metrics: write_trace(tmp_path / "run", locations, **metrics)


@pytest.fixture
def read(trace):
    return lambda locations, **metrics: read_here(trace(locations, **metrics))


def read_here(anchor):
    """Read a trace without starting the worker process, which would take most of a test's time."""
    with open_archive(anchor) as archive:
        profile = build_profile(archive)
    profile.validate()
    return profile


def by_path(profile, metric):
    """Exclusive values over all tracks, by stacks as in "main;f". Lines are passed over."""
    contexts, found = profile.contexts, Counter()
    entries = Entries.joined(list(profile.values.blocks(metric, np.arange(len(profile.tracks)))))
    for context, value in zip(entries.context, entries.value, strict=True):
        names = []
        while context:
            names += [contexts.strings[contexts.function[context]]] * int(contexts.is_frame[context])
            context = contexts.parent[context]
        found[";".join(reversed(names))] += value * (1000 if metric == "time" else 1)
    return pytest.approx(dict(found))


def warning(profile, code):
    return " ".join(each.message for each in profile.warnings if each.code == code)


def test_regions_make_the_call_tree(read):
    profile = read(CALLS)
    assert by_path(profile, "time") == {"main": 1, "main;f": 18, "main;f;g": 4, "main;g": 8}
    assert by_path(profile, "visits") == {"main": 1, "main;f": 2, "main;f;g": 1, "main;g": 1}
    (subject,) = profile.subjects
    assert (subject.name, subject.model, subject.seconds, profile.warnings) == ("run", "cpu", 0.031, [])
    assert "whystall record scorep" in subject.remedies["causes"]


def test_a_region_has_the_place_of_its_definition(as_json, trace):
    document = as_json("top", trace(RANKS).parent)
    assert (document["metric"], document["tracks"]) == ({"name": "time", "unit": "seconds"}, 2)
    assert [(r["name"], r["file"], r["line"], r["module"]) for r in document["rows"]] == [
        ("main", "main.c", 10, None),
        ("MPI_Barrier", None, None, "MPI"),
    ]


def test_the_tree_follows_distinct_paths_not_events(read):
    profile = read("+main " + "+f 1 n=1 -f " * 1500 + "-main", n=Metric("ACCUMULATED_LAST"))
    assert (len(profile.contexts), len(profile.timeline.starts)) == (3, 47)
    assert by_path(profile, "visits") == {"main": 1, "main;f": 1500}


def test_time_outside_every_region_is_no_work(read):
    assert by_path(read("+loop 2 -loop 50 +loop 3 -loop"), "time") == {"loop": 5}


def test_tracks_are_labelled_by_mpis_ranks(read):
    keys = [(1, "main"), (0, "main"), (0, "gpu"), (0, "worker"), (0, "metric")]
    profile = read({key: "" if key[1] == "metric" else f"+f {n} -f" for n, key in enumerate(keys, 1)})
    assert profile.tracks.labels == [
        {"node": "node7", "rank": "0", "thread": "0"},
        {"node": "node7", "rank": "0", "thread": "1"},
        {"node": "node7", "rank": "0", "gpustream": "0"},
        {"node": "node7", "rank": "1", "thread": "0"},
    ]
    assert next(profile.values.blocks("time", np.arange(4))).value.tolist() == [0.002, 0.004, 0.003, 0.001]


def test_imbalance_is_found(trace):
    (finding,) = whystall.analyze(read_here(trace(RANKS))).subjects[0].findings
    assert (finding.rule, finding.gain.expected) == ("load-imbalance", pytest.approx(1 / 3, abs=1e-4))


def test_each_task_has_its_own_stack(read):
    profile = read("+main +wait 1 @1 +a 2 @2 +b 4 @1 8 -a @2 16 -b @0 32 -wait -main")
    assert (by_path(profile, "time"), profile.warnings) == ({"main;wait": 33, "a": 10, "b": 20}, [])


def test_sampled_stacks_have_lines(as_json, trace):
    path = trace("?main:3 1 ?main:4;f:12 2 ?main:4;f:13 4 >main:5;g:20 8 <main:5;g:20 16 ?main:3")
    profile = read_here(path)
    assert by_path(profile, "time") == {"main": 17, "main;f": 6, "main;g": 8}
    assert by_path(profile, "visits") == {"main;g": 1}
    assert "Call stacks were sampled" in warning(profile, "sampled")
    lines = {row["line"]: row["exclusive"] for row in as_json("top", path, "--by", "line")["rows"]}
    assert (lines[5], lines[13], lines[12]) == (0.016, 0.004, 0.002)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (Metric("ACCUMULATED_START"), {"main": 10 + 30, "main;f": 20}),
        (Metric("ACCUMULATED_POINT"), {"main": 10 + 30, "main;f": 20}),
        (Metric("ACCUMULATED_LAST"), {"": 100, "main": 110 + 160, "main;f": 130}),
        (Metric("ABSOLUTE_LAST"), {"": 100, "main": 110 + 160, "main;f": 130}),
        (Metric("ACCUMULATED_NEXT"), {"main": 100 + 130, "main;f": 110, "": 160}),
        (Metric("ABSOLUTE_NEXT"), {"main": 100 + 130, "main;f": 110, "": 160}),
        (Metric(type="DOUBLE", exponent=-3), {"main": 0.04, "main;f": 0.02}),
        (Metric(type="INT64"), {"main": 40, "main;f": 20}),
    ],
)
def test_a_counter_is_charged_exclusively(read, metric, expected):
    profile = read("n=100 +main 1 n=110 +f 1 n=130 -f 1 n=160 -main", n=metric)
    assert (by_path(profile, "n"), profile.warnings) == (expected, [])


def test_a_counter_keeps_its_spelling_and_its_last_digit(read):
    profile = read(f"PAPI_TOT_CYC={2**62} time=0 +main 1 PAPI_TOT_CYC={2**62 + 1} time=5 -main")
    assert (by_path(profile, "PAPI_TOT_CYC"), by_path(profile, "time #2")) == ({"main": 1}, {"main": 5})
    events = [(event.name, event.metric) for event in profile.subjects[0].events]
    assert events == [("papi_tot_cyc", "PAPI_TOT_CYC"), ("time", "time #2")]


def test_a_thread_without_a_counter_has_not_measured_it(read):
    profile = read({(0, "main"): "+f 1 -f", (0, "worker"): "n=1 +f 1 n=1 -f"})
    assert profile.metrics["n"].measured.tolist() == [False, True]


def test_a_metric_that_is_defined_and_never_read_is_not_missed(read):
    profile = read("+main 9 -main", bytes_sent=Metric(), ALLOCATION_SIZE=Metric("ABSOLUTE_POINT"))
    assert (list(profile.metrics), profile.warnings) == (["time", "visits"], [])


def test_a_counter_that_another_location_records_finds_the_regions(read):
    locations = {(0, "main"): "+main 1 +f 6 -f 1 -main", (0, "metric"): "n=0 4 n=40 4 n=120"}
    profile = read(locations, n=Metric(about=(0, "main")))
    assert (by_path(profile, "n"), len(profile.tracks)) == ({"main": 10 + 20, "main;f": 30 + 60}, 1)
    assert "100% of n" in warning(profile, "sampled")


@pytest.mark.parametrize(
    ("metric", "last", "code", "cause"),
    [
        (Metric("ABSOLUTE_POINT"), 9, "not-counted", "do not add up: n"),
        (Metric("ABSOLUTE_LAST", "W"), 9, "not-counted", "do not add up: n"),
        (Metric("ABSOLUTE_NEXT", type="DOUBLE"), 9, "not-counted", "do not add up: n"),
        (Metric("RELATIVE_LAST"), 9, "not-counted", "do not add up: n"),
        (Metric(about="process"), 9, "not-counted", "no single thread has their counts: n"),
        (Metric(), 4, "impossible-values", "overflow: n"),
        (Metric(type="DOUBLE"), "nan", "impossible-values", "overflow: n"),
    ],
)
def test_a_counter_that_does_not_add_up_is_left_out(read, metric, last, code, cause):
    profile = read(f"n=5 +main 9 n={last} -main", n=metric)
    assert (list(profile.metrics), profile.subjects[0].events, profile.timeline) == (
        ["time", "visits"],
        [],
        None,
    )
    assert cause in warning(profile, code)


def test_fractions_are_weighted_by_slots(read):
    profile = read(f"+main +f 1 {sample(900, 10, 0, 10, 80)} -f +g 1 {sample(100, 50, 40, 10, 0)} -g -main")
    assert by_path(profile, "recorded_weight") == {"main;f": 900, "main;g": 100}
    assert by_path(profile, "recorded.retiring") == {"main;f": 90, "main;g": 50}
    assert by_path(profile, "recorded.backend_bound") == {"main;f": 720}
    assert (profile.metrics["recorded.retiring"].unit, profile.warnings) == ("slots", [])
    assert [(e.name, e.metric) for e in profile.subjects[0].events] == [
        (m, m) for m in list(profile.metrics)[2:]
    ]


def test_a_sample_is_divided_among_the_regions_that_ran_since_the_last(read):
    profile = read(f"+main 1 {sample(10, 0)} +f 3 -f 2 +g 5 {sample(1000, 50)} -g 7 -main")
    assert by_path(profile, "recorded_weight") == {"main": 10 + 200, "main;f": 300, "main;g": 500}
    assert by_path(profile, "recorded.retiring") == {"main": 100, "main;f": 150, "main;g": 250}
    assert "99% of top-down slots" in warning(profile, "sampled")


def test_the_values_of_a_sample_may_lie_at_neighbouring_events(read):
    slots_first = f"+f 4 {sample(100)} -f +g 1 {sample(None, 10)} 4"
    slots_last = f"{sample(None, 20)} -g +h 1 {sample(200)} 4 {sample(300, 30)} -h"
    profile = read(f"{slots_first} {slots_last}")
    assert by_path(profile, "recorded.retiring") == {"f": 10, "g": 40, "h": 90}
    assert "unrecorded.retiring" not in profile.metrics


def test_a_missed_value_does_not_shift_the_others(read):
    steps = [sample(100, 10, 90), sample(None, 20, 80), sample(300, 30), sample(400, 40, 60)]
    profile = read(" ".join(f"+f{n} 1 {step} -f{n}" for n, step in enumerate(steps)))
    assert by_path(profile, "recorded.retiring") == {"f0": 10, "f2": 90, "f3": 160}
    assert by_path(profile, "unrecorded.bad_speculation") == {"f2": 300}
    assert "1 of 4 top-down samples" in warning(profile, "not-counted")


def test_a_sibling_that_wrapped_is_repaired(read):
    wrapped = sample(1000, 30, l2_heavy_ops=31, l2_light_ops=100 * (2**64 - 10) / 1000)
    profile = read(f"+f 1 {wrapped} -f +g 1 {sample(1000, 30, l2_heavy_ops=10, l2_light_ops=20)} -g")
    assert (by_path(profile, "recorded.light_operations"), profile.warnings) == ({"g": 200}, [])
    assert "unrecorded.light_operations" not in profile.metrics


def test_an_impossible_fraction_is_unrecorded(read):
    profile = read(f"+f 1 {sample(1000, 30, 250)} -f +g 1 {sample(0, np.nan, np.nan)} -g")
    assert by_path(profile, "unrecorded.bad_speculation") == {"f": 1000}
    assert "bad_speculation 250.0%" in warning(profile, "impossible-values")


def test_without_slots_time_is_the_weight(read):
    profile = read(f"+f 1 {sample(None, 10)} -f +g 3 {sample(None, 50)} -g")
    assert by_path(profile, "recorded.retiring") == {"f": 0.0001, "g": 0.0015}
    assert profile.metrics["recorded_weight"].unit == "seconds"


def test_a_long_sample_is_spread_over_the_timeline(read):
    timeline = read(f"n=0 +f 3 {sample(30, 100)} 97 n=500 {sample(1940, 0)} -f").timeline
    sums = {name: np.bincount(e.context, e.value).tolist() for name, e in timeline.values.items()}
    assert timeline.ends.tolist() == pytest.approx(np.arange(1, 51) * 0.002)
    assert sums["n"] == pytest.approx([10] * 50)
    assert sums["recorded_weight"] == pytest.approx([20, 10 + 20] + [40] * 48)
    assert sums["recorded.retiring"] == pytest.approx([20, 10] + [0] * 48)


@pytest.mark.slow
def test_a_saved_trace_says_the_same(as_json, save, trace):
    path = trace(
        {(0, "main"): f"n=0 +main 9 +f 30 n=9 {sample(90, 10, 20, 30, 40)} -f -main", (1, "main"): CALLS}
    )
    copy = save(saved_bytes(whystall.read(path)))
    for view in VIEWS:
        assert as_json(*view, copy) == as_json(*view, path), view


@pytest.mark.parametrize(
    ("steps", "expected", "count"),
    [
        ("+main 1 +f 2 -main 4 +g 8 -g", {"main": 1, "main;f": 2, "g": 8}, 1),
        ("+main 1 -f 2 -main", {"main": 3}, 1),
        ("+main 1 +f 2 +g 4 -g", {"main": 1, "main;f": 2, "main;f;g": 4}, 2),
    ],
)
def test_unbalanced_regions(read, steps, expected, count):
    profile = read(steps)
    assert by_path(profile, "time") == expected
    assert f"without a partner: {count}." in warning(profile, "damaged-trace")


def test_writing_the_trace_is_not_a_regions_own_time(read):
    profile = read("+main 1 !4 +f 5 -f 2 -main")
    assert by_path(profile, "time") == {"main": 3, "main;f": 1, "main;f;TRACE BUFFER FLUSH": 4}
    assert "0.004 s" in warning(profile, "buffer-flush")


def test_no_output_replaces_a_file_of_the_trace(trace):
    anchor = trace(RANKS)
    profile = whystall.read(anchor)
    for file in (anchor, anchor.with_suffix(".def"), *(anchor.parent / "traces").iterdir()):
        with pytest.raises(InputError, match="would be overwritten"):
            whystall.save(profile, file, format="folded")


def overwrite(offset, data):
    def damage(path):
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    return damage


def cut(path):
    path.write_bytes(path.read_bytes()[:-5])


@pytest.mark.parametrize("name", ["traces/0.evt", "traces/0.def"])
@pytest.mark.parametrize(("damage", "fault"), [(cut, "truncated"), (lambda path: path.unlink(), "missing")])
def test_a_location_with_a_bad_file_is_left_out(trace, name, damage, fault):
    path = trace(RANKS)
    damage(path.parent / name)
    profile = read_here(path)
    assert [labels["rank"] for labels in profile.tracks.labels] == ["1"]
    assert f"1 of 2 locations, as {name} is {fault}" in warning(profile, "missing-file")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("traces", shutil.rmtree, "traces/0.evt is missing, traces/1.evt is missing"),
        ("traces.def", cut, "traces.def, are truncated"),
        ("traces.def", lambda path: path.unlink(), "traces.def, are missing"),
        ("traces.otf2", lambda path: path.write_bytes(path.read_bytes()[:12]), "truncated or damaged"),
        ("traces.otf2", overwrite(49, b"\xff" * 4), "truncated or damaged"),
        ("traces.otf2", overwrite(12, bytes(8)), "the OTF2 library cannot read"),
        ("traces/1.evt", overwrite(0, b"\xff\xff"), "cannot read traces/1.evt"),
    ],
)
@pytest.mark.slow
def test_a_trace_that_cannot_be_read(command, trace, name, damage, message):
    path = trace(RANKS)
    damage(path.parent / name)
    assert message in command("top", path, exit_code=1)


def test_the_workers_refusal_reaches_the_user(command, trace):
    path = trace(CALLS)
    cut(path.with_suffix(".def"))
    assert f"{path}: its definitions, traces.def, are truncated" in command("top", path, exit_code=1)


@pytest.mark.slow
def test_damage_neither_crashes_nor_prints(trace, capfd):
    path, chance, outcomes = trace({(0, "main"): f"n=0 {CALLS} n=9 {sample(9, 10)}"}), random.Random(3), set()
    for file in [path, path.with_suffix(".def"), path.parent / "traces/0.evt"] * 6:
        whole = file.read_bytes()
        damaged = bytearray(whole)
        for position in chance.sample(range(7, len(whole) - 2), 2):
            damaged[position] = chance.randrange(256)
        file.write_bytes(damaged)
        try:
            outcomes.add(len(whystall.analyze(whystall.read(path)).subjects))
        except InputError:
            outcomes.add(0)
        file.write_bytes(whole)
    assert (outcomes, capfd.readouterr()) == ({0, 1}, ("", ""))


def test_a_crash_of_the_library_is_a_message(command, trace, monkeypatch):
    path = trace(CALLS)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], -11, b"", b""))
    assert "the OTF2 library stopped" in command("top", path, exit_code=1)


def test_the_anchor_needs_its_other_files(command, trace, tmp_path):
    path = trace(CALLS)
    assert "NAME.otf2" in command("top", "-", stdin=path.read_bytes(), exit_code=1)
    assert "another trace" in command("top", path, write_trace(tmp_path / "other", CALLS), exit_code=1)
    shutil.copy(path, path.with_name("second.otf2"))
    assert "second.otf2, traces.otf2" in command("top", path.parent, exit_code=1)


def test_without_the_package_the_error_names_the_command(command, trace, monkeypatch):
    monkeypatch.setattr(reader, "find_spec", lambda _: None)
    assert "pip install 'whystall[otf2]'" in command("top", trace(CALLS), exit_code=1)


@pytest.mark.slow
def test_the_library_is_never_loaded_here(trace):
    script = "import sys, whystall; whystall.read(sys.argv[1]); print('_otf2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, trace(CALLS)], text=True) == "False\n"
