"""Reading HPCToolkit's databases."""

import statistics
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import whystall
from tests.analysis.views.test_view import PROGRAM, chain, table
from tests.builders.calls import calls
from tests.builders.experiment import write_experiment
from tests.results import assert_conserved, line_shares, shares
from whystall.analysis.views.view import Request, view_profile

TAXONOMY = """
version: 0
inputs:
  - &time {metric: CPUTIME (sec), scope: execution, formula: $$, combine: sum}
  - &work {metric: instructions, scope: execution}
roots:
  - name: Rates
    variants: {Sum: {render: hidden}}
    children:
      - name: rate
        variants: {"": {formula: {inclusive: {standard: {min: [100, {/: [*work, *time]}]}}}}}
      - name: infix
        variants: {Sum: {formula: {exclusive: [2 *, [*work, -, *time]]}}}
"""


def figures(document):
    return [
        (r["name"], r["inclusive"], r["exclusive"], r["stats"])
        for r in document["rows"]
        if "thread" not in r["name"]
    ]


@pytest.mark.parametrize(
    "view", [["top"], ["top", "--by", "line"], ["tree", "--lines"], ["tree", "--callers"]]
)
def test_xml_with_its_threads_equals_version_4(as_json, database, view):
    xml, v4 = database(PROGRAM, write_experiment, threads=True), database(PROGRAM)
    assert figures(as_json(*view, xml, "--stats")) == figures(as_json(*view, v4, "--stats"))


def test_structures_that_a_later_version_extends(as_json, database):
    assert as_json("tree", database(PROGRAM, padding=16), "--stats") == as_json(
        "tree", database(PROGRAM), "--stats"
    )


@pytest.mark.parametrize("options", [{"taxonomy": TAXONOMY}, {"write": write_experiment, "threads": True}])
def test_every_file_of_a_database_is_an_input(database, options):
    folder = database(PROGRAM, **options)
    files = {path for path in folder.rglob("*") if path.is_file()}
    assert files <= set(whystall.read(min(files)).inputs)


def test_any_file_stands_for_its_database(as_json, database):
    for folder in (database(PROGRAM), database(PROGRAM, write_experiment, threads=True)):
        assert all(as_json("top", file) == as_json("top", folder) for file in folder.iterdir())


def test_threads_with_the_same_labels_stay_apart(as_json, database):
    (row,) = as_json("top", database(calls({"f": [1, 3]}, [{"thread": 0}] * 2)), "--stats")["rows"]
    assert (row["stats"]["n"], row["stats"]["max"]) == (2, 3)


def test_a_summary_has_a_spread_only_for_single_contexts(as_json, database):
    path = database(PROGRAM, write_experiment, statistics=True)
    stats = {row["name"]: row["stats"] for row in as_json("top", path, "--stats")["rows"]}
    assert [stats["spin"][name] for name in ("n", "min", "mean", "max", "stddev")] == [2, 2, 11, 20, 9]
    assert [stats["solve"][name] for name in ("sum", "min", "mean", "max", "stddev")] == [
        76,
        None,
        38,
        None,
        None,
    ]
    only_on_one = next(row for row in as_json("tree", path, "--stats")["rows"] if row["name"] == "dot")
    assert (only_on_one["stats"]["min"], only_on_one["stats"]["max"]) == (0, 20)


def test_six_digits_give_no_spread_that_is_not_there(as_json, database):
    for values, stddev in [([72135612.3], 0), ([72135612.3] * 3, 0), ([72135612.3, 72136612.3], None)]:
        path = database(calls({"f": values}), write_experiment, statistics=True)
        assert as_json("top", path, "--stats")["rows"][0]["stats"]["stddev"] == stddev


def test_rounding_gives_a_caller_no_cost_of_its_own(as_json, database):
    path = database(calls({"main;1;f": 1234564.9, "main;2;g": 7654324.9}), write_experiment)
    assert [row["exclusive"] for row in as_json("top", path)["rows"]] == [7654320, 1234560, 0, 0]


def test_a_summary_without_a_count_has_only_sums(as_json, database):
    document = as_json("top", database(PROGRAM, write_experiment), "--stats")
    known = {name: value for name, value in document["rows"][0]["stats"].items() if value is not None}
    assert (document["tracks"], known) == (None, {"sum": 76})


def test_columns_go_by_hpctoolkits_ids(as_json, database):
    path = database(PROGRAM, write_experiment, statistics=True)
    formulas = {"mean": "$1", "sources": "$2", "rate": "$6 / #0", "named": "{CPUTIME (sec):Sum (I)}"}
    row = as_json("top", path, *(f"--derive={name}={text}" for name, text in formulas.items()))["rows"][0]
    assert row["derived"] == pytest.approx({"mean": 38, "sources": 2, "rate": 124 / 76, "named": 76})


@pytest.mark.parametrize(
    "options", [{"taxonomy": TAXONOMY}, {"write": write_experiment, "views": {"rate": "#1/#0"}}]
)
def test_a_databases_own_ratio_is_not_summed(as_json, command, database, options):
    path = database(PROGRAM, **options)
    document = as_json("top", path, "--metric", "rate", "--derive", "twice=2*rate")
    assert (document["total"], document["is_additive"]) == (1.24, False)
    assert table(document, "exclusive", "inclusive")[0] == ("solve", 2.5, pytest.approx(124 / 76))
    assert document["rows"][0]["derived"]["twice"] == pytest.approx(248 / 76)
    assert "no statistics" in command("top", path, "--metric", "rate", "--stats", exit_code=1)


def test_infix_formulas_of_a_taxonomy(as_json, database):
    assert as_json("top", database(PROGRAM, taxonomy=TAXONOMY), "--metric", "infix")["total"] == 48


@pytest.mark.parametrize(("function", "total"), [("prod", 100), ("'*'", 100), ("'+'", 100), ("'-'", -100)])
def test_an_operator_of_a_taxonomy_may_have_one_operand(as_json, database, function, total):
    formula = f"{{inclusive: {{{function}: [{{metric: CPUTIME (sec)}}]}}}}"
    taxonomy = f"roots: [{{name: single, variants: {{Sum: {{formula: {formula}}}}}}}]"
    assert as_json("top", database(PROGRAM, taxonomy=taxonomy), "--metric", "single")["total"] == total


BOMB = "a0: &a0 [1, +, 1]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, +, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    "taxonomy",
    ["roots: [", "just text", BOMB + "roots: [{name: x, variants: {Sum: {formula: {inclusive: *a59}}}}]"],
)
def test_a_bad_taxonomy_costs_only_its_metrics(as_json, database, taxonomy):
    document = as_json("top", database(PROGRAM, taxonomy=taxonomy))
    assert (document["total"], document["warnings"][0]["code"]) == (100, "not-counted")


def test_missing_thread_files_are_noticed(as_json, database):
    path = database(PROGRAM, write_experiment, threads=True)
    max(path.glob("*.metric-db")).unlink()
    document = as_json("top", path)
    assert "57.0%" in document["warnings"][0]["message"]
    assert (document["total"], document["tracks"]) == (100, None)


@given(st.lists(st.integers(0, 9), min_size=2, max_size=6).filter(any))
def test_what_a_summary_claims_is_true(as_json, database, values):
    stats = as_json("top", database(calls({"f": values}), write_experiment, statistics=True), "--stats")[
        "rows"
    ][0]["stats"]
    assert stats["min"] in (None, min(values))
    assert stats["stddev"] in (None, pytest.approx(statistics.pstdev(values)))
    assert (stats["max"], stats["n"]) == (max(values), len(values))


def test_deep_xml(as_json, database):
    assert as_json("top", database(chain(10_000, lambda n: "f"), write_experiment))["total"] == 20_000


def test_stall_samples_give_each_kernel_a_tree_lines_and_its_callers(database):
    first, second, other = "main;5;<gpu kernel>;k", "main;9;again;3;<gpu kernel>;k", "main;7;<gpu kernel>;j"
    metrics = {
        "GINS": {f"{first};11": 2400, f"{second};12;~f;4": 1600, f"{other};20": 400},
        "GINS:STL_ANY": {f"{first};11": 2000, f"{second};12;~f;4": 1000, f"{other};20": 400},
        "GINS:STL_GMEM": {f"{first};11": 2000},
        "GINS:STL_IDEP": {f"{second};12;~f;4": 1000, f"{other};20": 400},
        "GSAMP:TOT": {first: 1100},
        "GKER (sec)": {first: 3, second: 1, other: 0.5},
        "GKER:COUNT": {first: 10, second: 2, other: 1},
    }
    kernel, smaller = whystall.analyze(whystall.read(database(calls(**metrics)))).subjects
    assert (kernel.name, kernel.launches, kernel.seconds, kernel.counts.samples, smaller.name) == (
        "k",
        12,
        4,
        1000,
        "j",
    )
    expected = {"issued": 0.25, "long_scoreboard": 0.5, "execution_dependency": 0.25, "idle": None}
    assert {name: shares(kernel)[name] for name in expected} == pytest.approx(expected)
    assert line_shares(kernel.lines) == pytest.approx({("k.c", 11): 0.6, ("f.c", 4): 0.4})
    assert [(call.function, call.call_line, call.share) for call in kernel.hot_path[1:3]] == [
        ("main", None, 1),
        ("<gpu kernel>", 5, 0.6),
    ]
    assert_conserved(kernel)


@pytest.mark.parametrize(("metric", "unit"), [("GKER (sec)", 1), ("GKER (us)", 1e-6)])
def test_without_cpu_time_the_kernels_are_the_subjects(database, metric, unit):
    k, j = "main;5;<gpu kernel>;k", "main;7;<gpu kernel>;j"
    metrics = {metric: {k: [3, 1], j: [0, 2]}, "GKER:COUNT": {k: [6, 2], j: [0, 1]}}
    report = whystall.analyze(whystall.read(database(calls(**metrics))))
    assert [(s.name, s.kind, s.launches, s.seconds) for s in report.subjects] == [
        ("k", "kernel", 8, pytest.approx(4 * unit)),
        ("j", "kernel", 1, pytest.approx(2 * unit)),
    ]
    with_cpu = whystall.read(database(calls(**metrics, **{"REALTIME (sec)": {"main;5": [9, 8]}})))
    assert [(s.kind, s.seconds) for s in whystall.analyze(with_cpu).subjects] == [("program", 9)]


@pytest.mark.parametrize("metric", ["GPUOP (sec)", "GXCOPY (s)", "GSYNC:CTX (us)"])
def test_the_time_of_copies_and_waits_is_not_the_programs(database, metric):
    report = whystall.analyze(whystall.read(database(calls(**{metric: {"main;5;<gpu copyin>": [3e6, 1e6]}}))))
    (program,) = report.subjects
    assert (program.kind, program.seconds, program.findings) == ("program", None, [])
    assert any("no CPU time" in warning.message for warning in report.warnings)


def test_source_comes_from_the_copy_in_the_database(command, database):
    path = database(calls({"main;2": 1}))
    (path / "src").mkdir()
    (path / "src" / "main.c").write_text("first();\nsecond();\n")
    assert "2 │ second();" in command("source", path)


def edited(path, name, change):
    (path / name).write_bytes(change((path / name).read_bytes()))
    return path


def with_cycle(data):
    """Makes the first child of the first entry point its own child."""
    (entries,) = struct.unpack_from("<Q", data, struct.unpack_from("<Q", data, 0x48)[0])
    (child,) = struct.unpack_from("<Q", data, entries + 8)
    return data[:child] + data[entries : entries + 16] + data[child + 16 :]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("meta.db", lambda data: data[: len(data) // 2], "truncated"),
        ("meta.db", lambda data: data[:5], "truncated"),
        ("meta.db", lambda data: b"", "empty"),
        ("meta.db", lambda data: data[:14] + b"\5" + data[15:], "version 5"),
        ("meta.db", lambda data: data[:0x48] + b"\xff" * 8 + data[0x50:], "out of range"),
        ("meta.db", with_cycle, "cycle"),
        ("profile.db", lambda data: data[:-1], "truncated"),
        ("profile.db", lambda data: data.replace(b"prof", b"ctxt", 1), "not HPCToolkit's profile.db"),
        ("profile.db", lambda data: data.replace(struct.pack("<d", 54), struct.pack("<d", 5)), "exceed"),
        ("experiment.xml", lambda data: data[:-99], "truncated"),
        ("experiment.xml", lambda data: data.replace(b"</PF>", b"</L>", 1), "damaged at line"),
        ("experiment.xml", lambda data: data.replace(b' f="2"', b' f="999"'), "999"),
        ("experiment.xml", lambda data: data.replace(b'"2.2"', b'"4.0"'), "version 4.0"),
        (
            "experiment.xml",
            lambda data: data.replace(b"?>", b'?><!DOCTYPE x [<!ENTITY a "aa">]>', 1),
            "entity",
        ),
        ("1.app-000001-000-7f0100-99-0.metric-db", lambda data: data[:-8], "truncated"),
        (
            "1.app-000001-000-7f0100-99-0.metric-db",
            lambda data: data[:27] + b"\2" + data[28:],
            "does not fit",
        ),
    ],
)
def test_bad_databases_are_refused_with_the_files_name(command, database, name, change, cause):
    path = database(PROGRAM) if name.endswith(".db") else database(PROGRAM, write_experiment, threads=True)
    message = command("top", edited(path, name, change), exit_code=1)
    assert f"{name}: " in message
    assert cause in message


@given(st.sampled_from(["meta.db", "profile.db"]), st.data())
def test_damage_is_refused_or_survived(database, name, data):
    def damage(content):
        at = data.draw(st.integers(16, len(content) - 12))
        return content[:at] + data.draw(st.binary(min_size=4, max_size=4)) + content[at + 4 :]

    try:
        view = view_profile(whystall.read(edited(database(PROGRAM), name, damage)), Request(stats=True))
    except whystall.WhystallError:
        return
    assert sum(row.exclusive for row in view.rows) == pytest.approx(view.total)


@pytest.mark.parametrize("options", [{}, {"write": write_experiment}])
def test_a_database_without_values_says_so(command, database, options):
    assert "no values" in command(database(calls({"main": 0}), **options), exit_code=1)


def test_what_is_not_one_database(command, database, tmp_path):
    assert "another database" in command("top", database(PROGRAM), database(PROGRAM), exit_code=1)
    (path := database(PROGRAM)).joinpath("profile.db").unlink()
    assert "profile.db: no such file" in command("top", path, exit_code=1)
    (tmp_path / "app-000000.hpcrun").touch()
    assert "hpcprof" in command(tmp_path, exit_code=1)
