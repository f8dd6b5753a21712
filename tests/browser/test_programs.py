"""The page of a program: its calls, its ranks and its CPU's causes."""

import pytest

from tests.browser.reading import card, open_tab, overflows, rows, texts
from tests.builders.calls import calls
from tests.builders.counts import intervals, script, slots
from whystall.reports import words

RANKS = {
    "main;1;solve;10;sweep;20": [8, 4, 2, 2],
    "main;1;solve;11;wait;30": [0, 3, 5, 5],
    "main;2;output;40;wait;30": [1, 1, 1, 1],
    "main;2;output;41": [0.5, 0.5, 0.5, 0.5],
}
HOSTILE = ["</script><img src=x onerror=alert(1)>", "__proto__", '"><b id=planted>', "{{ 7 * 7 }}<!--"]


@pytest.fixture(scope="module")
def ranks(database):
    return database(calls(RANKS))


@pytest.fixture(scope="module")
def ranks_page(write_page, ranks):
    return write_page(ranks)


def names(page):
    return texts(page, ".call .function")


def test_the_flat_view_has_the_figures_of_top(visit, ranks_page, ranks, as_json):
    page, wanted = visit(ranks_page, "tab=calls&view=flat"), as_json("top", ranks, "--stats")["rows"]
    assert texts(page, "nav a") == ["Summary", "Source", "Calls"]
    assert names(page) == [row["name"] for row in wanted]
    for column in ("inclusive", "exclusive"):
        assert texts(page, f".{column} .value") == [words.figure(row[column]) for row in wanted]
    for column in ("min", "mean", "max", "stddev"):
        assert texts(page, f".{column} .value") == [words.figure(row["stats"][column]) for row in wanted]


def test_it_opens_at_the_hot_path_and_shows_each_rank(visit, ranks_page):
    page = visit(ranks_page, "tab=calls")
    assert names(page) == ["main thread", "main", "solve", "sweep", "wait", "output"]
    assert texts(page, ".spread title") == ["rank 0: 8", "rank 1: 4", "rank 2: 2", "rank 3: 2"]
    page.focus(".calls")
    for key in ("End", "ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    assert texts(page, ".chosen .inclusive .value") == ["4"]
    page.click("text=Hot path")
    assert texts(page, ".chosen .function") == ["sweep"]
    page.set_viewport_size({"width": 800, "height": 700})
    assert not overflows(page)


def test_sorting_search_and_callers(visit, ranks_page):
    page = visit(ranks_page, "tab=calls&view=flat")
    page.click("button.name")
    assert names(page) == sorted(names(page))
    page.click(".switch >> text=callers")
    page.keyboard.press("/")
    page.keyboard.type("WAIT")
    page.click(".calls-body .arrow")
    assert dict(zip(names(page), texts(page, ".inclusive .value"), strict=True)) == {
        "wait": "17",
        "solve": "13",
        "output": "4",
    }
    page.click(".switch >> text=top-down")
    assert names(page) == ["main thread", "main", "solve", "wait", "output", "wait"]


def test_a_box_of_the_flame_graph_chooses_its_row(visit, ranks_page):
    page = visit(ranks_page, "tab=calls")
    right = {"x": page.locator("canvas").bounding_box()["width"] - 20, "y": 70}
    page.click("canvas", position=right)
    assert texts(page, ".chosen .function") == ["output"]
    page.dblclick("canvas", position=right)
    page.click("canvas", position={"x": 20, "y": 30})
    assert texts(page, ".chosen .function") == ["wait"]


def test_only_the_rows_in_sight_are_in_the_page(visit, write_page, database):
    tree = calls({f"main;1;f{n};2": n for n in range(1, 601)})
    page = visit(write_page(database(tree)), "tab=calls&view=flat&sort=exclusive")
    assert len(names(page)) < 60
    page.focus(".calls")
    page.keyboard.press("End")
    assert texts(page, ".chosen .function") == ["f600"]
    assert len(names(page)) < 60


def test_a_cause_filters_the_functions(visit, write_page, save):
    profile = script({("chase", 3): slots(100, 0, 0, 900), ("parse", 9): slots(300, 500, 200, 100)})
    page = visit(write_page(save(profile)), "tab=causes")
    assert [(row[0], row[2]) for row in rows(page, f"{card('Functions')} tr")] == [
        ("90.0%", "chase"),
        ("10.0%", "parse"),
    ]
    page.click("[data-cause=bad_speculation] a")
    assert [(row[0], row[2]) for row in rows(page, f"{card('Functions')} tr")] == [("100.0%", "parse")]


def test_counts_over_time_have_no_source_and_no_calls(visit, write_page, save):
    page = visit(write_page(save(intervals(slots(1, 2, 3, 4), slots(4, 3, 2, 1)))), "tab=time")
    assert texts(page, "nav a") == ["Summary", "Causes", "Time"]
    assert [said.splitlines()[1] for said in texts(page, ".interval title")] == [
        "retiring 10.0%",
        "retiring 40.0%",
    ]


def test_names_and_source_stay_text(visit, write_page, database, tmp_path):
    (tmp_path / "main.c").write_text("\n".join(HOSTILE))
    old, new = (
        database(
            calls({f"main;{n};{name};1": n * scale for n, name in enumerate(HOSTILE, 1)} | {"main;1": 1})
        )
        for scale in (1, 2)
    )
    report = visit(write_page(old, "--source-dir", tmp_path), "tab=source&file=/src/main.c")
    assert texts(report, "td.text") == HOSTILE
    for page in (report, visit(write_page("diff", old, new, "--source-dir", tmp_path))):
        for tab in texts(page, "nav a"):
            open_tab(page, tab)
            assert page.locator("img, #planted").count() == 0
    open_tab(report, "Calls")
    assert set(HOSTILE) <= set(
        report.locator(".call .name").evaluate_all("all => all.map(each => each.title)")
    )


@pytest.mark.parametrize(("options", "said"), [((), "was not found"), (("--no-source",), "--no-source")])
def test_it_says_why_a_file_has_no_text(visit, write_page, ranks, options, said):
    page = visit(write_page(ranks, *options), "tab=source")
    assert said in texts(page, ".warning")[0]
    assert texts(page, "[data-line='30'] .share") == ["48.6%"]


def test_a_link_chooses_its_function_and_not_a_longer_name(visit, write_page, database):
    page = visit(write_page(database(calls({"main;1;solve_all;2": 9, "main;3;solve;4": 1}))))
    page.click(f"{card('Functions')} >> text='solve'")
    assert texts(page, ".chosen .function") == ["solve"]
    page.keyboard.press("/")
    page.keyboard.press("Enter")
    assert texts(page, ".chosen .function") == ["solve_all"]
    assert page.locator(".calls:focus").count() == 1
