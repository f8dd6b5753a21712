"""Expected values are sums of what each test writes, or come from Valgrind's own tools."""

import re
import shutil
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import whystall
from tests.builders.callgrind import CACHEGRIND, SOLVER, callgrind
from tests.exported import tool
from whystall.analysis.page.calls import list_calls
from whystall.analysis.scan import Scanner
from whystall.inputs import Input
from whystall.readers import callgrind as reader

TWO_CALLERS = {"main;read;copy": 20, "main;read;copy;alloc": 10, "main;write;copy;alloc": 10}


def costs(profile, column="exclusive", **options):
    rows = whystall.view(profile, limit=0, **options).rows
    return {row.name: getattr(row, column) for row in rows if getattr(row, column)}


def codes(profile):
    return [warning.code for warning in profile.warnings]


def paths(profile, metric="Ir"):
    """Give each path's inclusive cost, and the paths that are marked as estimates."""
    contexts, names, inclusive, estimated = profile.contexts, {0: ()}, Counter(), set()
    for context in range(1, len(contexts)):
        names[context] = names[contexts.parent[context]]
        if contexts.is_frame[context]:
            names[context] += (contexts.strings[contexts.function[context]],)
            if contexts.is_estimated[context]:
                estimated.add(";".join(names[context]))
    for block in profile.values.blocks(metric, profile.subjects[0].tracks):
        for context, value in zip(block.context, block.value, strict=True):
            inclusive.update(dict.fromkeys(prefixes(names[context]), value))
    return inclusive, estimated


def prefixes(frames):
    return [";".join(frames[:end]) for end in range(1, len(frames) + 1)]


@pytest.fixture(scope="module")
def read(save):
    return lambda *texts: whystall.read(*map(save, texts))


def test_compressed_names_and_positions_with_jumps_and_inlined_lines(read):
    profile = read(SOLVER)
    assert (profile.subjects[0].name, codes(profile)) == ("./solver --fast", [])
    assert costs(profile) == {"relax(double*)": 9000, "main": 1000}
    assert costs(profile, "inclusive") == {"relax(double*)": 9000, "main": 10000}
    lines = {"relax.c:5": 6000, "square.h:30": 2000, "relax.c:6": 1000, "solver.c:12": 1000}
    assert costs(profile, by="line") == lines
    assert costs(profile, by="module") == {"/opt/librelax.so": 9000, "/opt/solver": 1000}


def test_simulated_misses_are_modelled_and_so_is_a_sum_that_holds_them(read):
    profile = read(SOLVER)
    bases = {name: metric.basis for name, metric in profile.metrics.items()}
    assert bases == {"Ir": "counted", "D1mr": "modelled", "CEst": "modelled"}
    assert costs(profile, metric="CEst") == {"relax(double*)": 9500, "main": 1000}


def test_cachegrind_has_lines_but_no_callers(read):
    profile = read(CACHEGRIND)
    assert (costs(profile), codes(profile)) == ({"relax": 9000, "main": 1000}, ["no-callers"])
    assert costs(profile, metric="D1mr", by="line") == {"solver.c:5": 400}


def test_paths_below_a_function_with_two_callers_are_marked_as_estimates(read, tmp_path):
    profile = read(callgrind(TWO_CALLERS))
    inclusive, estimated = paths(profile)
    assert (inclusive["main;read;copy"], inclusive["main;write;copy"]) == (30, 10)
    assert estimated == {"main;read;copy;alloc", "main;write;copy;alloc"}
    assert codes(profile) == ["estimated-paths"]
    whystall.save(profile, tmp_path / "run.whystall")
    assert paths(whystall.read(tmp_path / "run.whystall")) == (inclusive, estimated)


def test_the_tree_says_which_rows_are_estimates(as_json, command, save):
    path = save(callgrind(TWO_CALLERS))
    assert [row["name"] for row in as_json("tree", path)["rows"] if row.get("is_estimated")] == ["alloc"] * 2
    assert command("tree", path).count("alloc (estimated)") == 2
    assert command("tree", path, "-f", "md").count("`alloc` (estimated)") == 2
    callers = as_json("tree", "--callers", path)["rows"]
    assert {row["depth"] for row in callers if row.get("is_estimated")} == {2, 3}
    assert "estimated)" not in command("top", path)


def test_the_csv_the_page_and_the_hot_path_mark_estimates_too(as_json, command, save):
    path = save(callgrind({"main;read;copy;alloc": 30, "main;write;copy;alloc": 20, "main;write;copy": 1}))
    header, *rows = command("tree", path, "-f", "csv").splitlines()
    assert header.endswith(",is_estimated")
    assert [row.split(",")[1] for row in rows if row.endswith(",True")] == ["alloc"] * 2
    assert [call["is_estimated"] for call in as_json(path)["subjects"][0]["hot_path"]] == [False] * 3 + [True]
    assert "alloc (estimated)" in command(path)
    profile = whystall.read(path)
    calls = list_calls(Scanner(profile, profile.subjects[0].tracks), "Ir", {})
    table = calls.views["top-down"]
    assert [calls.strings[table.name[row]] for row in table.estimated] == ["alloc"] * 2
    assert calls.views["flat"].estimated == []


def test_an_empty_file_among_several_is_passed_over(read):
    profile = read("", SOLVER)
    assert (costs(profile)["main"], codes(profile)) == (1000, ["missing-file"])
    with pytest.raises(whystall.WhystallError, match="the file is empty"):
        read("", "")


def test_separate_callers_give_the_paths_that_were_taken(read):
    profile = read(callgrind({"main;read;copy'read": 20, "main;write;copy'write;alloc'copy'write": 10}))
    inclusive, estimated = paths(profile)
    assert (inclusive["main;write;copy;alloc"], inclusive["main;read;copy;alloc"]) == (10, 0)
    assert (estimated, codes(profile)) == (set(), [])


def random_stacks(*, are_recursive):
    frames = st.lists(st.sampled_from("abcdef"), max_size=6)
    if not are_recursive:
        frames = frames.map(lambda names: sorted(set(names)))
    stacks = frames.map(lambda names: ";".join(["main", *names]))
    return st.dictionaries(stacks, st.integers(1, 10**7), min_size=1, max_size=12)


@given(random_stacks(are_recursive=False))
def test_every_call_keeps_its_cost_and_every_unmarked_path_is_true(read, stacks):
    truth = Counter()
    for stack, cost in stacks.items():
        truth.update(dict.fromkeys(prefixes(stack.split(";")), cost))
    inclusive, estimated = paths(read(callgrind(stacks)))
    assert all(inclusive[path] == truth[path] for path in inclusive.keys() - estimated)

    def by_call(costs_by_path):
        calls = Counter()
        for path, cost in costs_by_path.items():
            calls[tuple(path.split(";")[-2:])] += cost
        return calls

    assert by_call(inclusive) == by_call(truth)


@given(random_stacks(are_recursive=True))
def test_recursion_keeps_the_total_and_each_functions_own_cost(read, stacks):
    own = Counter()
    for stack, cost in stacks.items():
        own[stack.rpartition(";")[2]] += cost
    profile = read(callgrind(stacks))
    assert costs(profile) == own
    assert costs(profile, "inclusive")["main"] == sum(stacks.values())
    recorded = {call for stack in stacks for call in pairwise(stack.split(";"))}
    assert all(set(pairwise(path.split(";"))) <= recorded for path in paths(profile)[0])


def test_a_cycle_whose_nested_calls_count_once_stays_under_its_caller(read):
    text = (
        "events: ns\nfn=main\n1 1\ncfn=walk\ncalls=1 1\n1 100\n"
        "fn=walk\n1 40\ncfn=step\ncalls=9 1\n1 99\nfn=step\n1 60\ncfn=walk\ncalls=9 1\n1 98\n"
    )
    profile = read(text)
    assert paths(profile, "ns")[0] == {"main": 101, "main;walk": 100, "main;walk;step": 60}
    assert codes(profile) == ["recursion"]
    inclusive = {row.name: row.inclusive for row in whystall.view(profile).rows}
    assert inclusive == {"main": 101, "walk": 100, "step": None}


@pytest.mark.parametrize(
    ("recorded", "name"),
    [
        ("fib'2", "fib"),
        ("next<'a>'2'main", "next<'a>"),
        ("next<&'main str>", "next<&'main str>"),
        ("<method 'main' of 'dict' objects>", "<method 'main' of 'dict' objects>"),
    ],
)
def test_only_marks_of_recursion_and_callers_leave_a_name(read, recorded, name):
    assert costs(read(callgrind({f"main;{recorded}": 3}))) == {name: 3}


def test_threads_are_tracks_and_their_dumps_add_up(read):
    dumps = [
        callgrind({"main;solve": cost}, f"pid: 7\npart: {part}\nthread: {thread}\n")
        for part, thread, cost in ((1, 1, 5), (1, 2, 30), (2, 1, 5))
    ]
    for profile in (read(*dumps), read("".join(dumps))):
        stats = whystall.view(profile, stats=True).rows[0].stats
        assert (stats.n, stats.min, stats.max) == (2, 10, 30)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("events: Memory_(bytes) Time_(10ns)", ("Time", "ns", 70)),
        ("creator: xdebug 2.9\nevents: Memory Time", ("Time", "us", 7)),
        ("event: T : Time in microseconds\nevents: Hits T", ("T", "us", 7)),
        ("event: sysTime : sysTime (elapsed ns)\nevents: Ir sysTime", ("Ir", "events", 3)),
    ],
)
def test_the_main_metric_and_its_unit(read, header, expected):
    view = whystall.view(read(f"{header}\nfn=main\n1 3 7\n"))
    assert (view.metric.name, view.metric.unit, view.total) == expected


def test_negative_costs_are_a_difference(read):
    profile = read("events: Ir\nfn=grew\n1 5\nfn=shrank\n1 -7\n")
    assert (costs(profile), "difference" in codes(profile)) == ({"grew": 5}, True)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (SOLVER.partition("fi=(3)")[0], "truncated"),
        (SOLVER.replace("6000", "600"), "truncated"),
        (CACHEGRIND.partition("summary")[0], "truncated"),
        (SOLVER.replace("fe=", "Killed\nfe="), "unread-lines"),
    ],
    ids=["cut", "another total", "cachegrind cut", "other text"],
)
def test_lost_costs_are_never_silent(read, text, code):
    assert code in codes(read(text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SOLVER.replace("fn=(2)\n", "fn=(9)\n"), "line 23 refers to function 9"),
        (SOLVER.replace("version: 1", "version: 2"), "only version 1"),
        (SOLVER.replace("6000 40", "6000 40 1"), "3 costs for 2 events"),
        (SOLVER.replace("6000", "9" * 30), "64 bits"),
        ("events: Ir\nsummary: 0\n", "holds no costs"),
    ],
    ids=["name", "version", "columns", "overflow", "empty"],
)
def test_refusals(read, text, cause):
    with pytest.raises(whystall.WhystallError, match=cause):
        read(text)


@pytest.mark.parametrize("text", ["events: 3\nerrors: 0\n", "A file looks like this.\n" * 9 + SOLVER])
def test_other_text_is_not_claimed(text):
    assert not reader.recognizes(Input("other", text.encode()))


PROGRAM = """
#include <pthread.h>
volatile double sink, table[1 << 16];
int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
void sweep(int n) { for (int i = 0; i < n; i++) sink += table[i * 67 % (1 << 16)]; }
void *work(void *unused) { sweep(20000); return 0; }
int main() {
    pthread_t thread;
    pthread_create(&thread, 0, work, 0);
    sweep(10000);
    sink += fib(15);
    return pthread_join(thread, 0);
}
"""


def annotated(*command):
    """Sum the first column of callgrind_annotate's or cg_annotate's table by function."""
    found = Counter()
    for cost, name in re.findall(r"^[> ]*([\d,]+) .*app\.c:(\w+)", tool(*command), re.MULTILINE):
        found[name] += int(cost.replace(",", ""))
    return found


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("valgrind") and shutil.which("gcc")), reason="it needs valgrind and gcc"
)
@pytest.mark.parametrize(
    ("options", "metric"),
    [
        ("--tool=callgrind --dump-instr=yes --collect-jumps=yes", "Ir"),
        ("--tool=callgrind --cache-sim=yes --separate-threads=yes --separate-callers=3", "D1mr"),
        ("--tool=cachegrind --cache-sim=yes", "D1mr"),
    ],
)
def test_valgrinds_own_files_agree_with_its_annotators(tmp_path, monkeypatch, options, metric):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.c").write_text(PROGRAM)
    tool("gcc", "-gdwarf-4", "-pthread", "app.c", "-o", "app")
    tool("valgrind", *options.split(), "./app")
    files = [path for path in tmp_path.glob("*.out.*") if path.stat().st_size]
    annotator = ["cg_annotate"] if "cachegrind" in options else ["callgrind_annotate", "--threshold=100"]
    expected = Counter()
    for file in files:
        expected += annotated(*annotator, "--auto=no", f"--show={metric}", f"--sort={metric}", file)
    profile = whystall.read(*files)
    assert expected["sweep"] > 10_000
    assert expected.items() <= costs(profile, metric=metric).items()
    assert not {"truncated", "unread-lines"} & set(codes(profile))
