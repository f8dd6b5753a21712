"""The page of GPU kernels: from the cause to the line to the fix."""

import pytest
from msgspec.structs import replace

import whystall
from tests.analysis.diff.runs import kernel
from tests.browser.reading import card, open_tab, rows, texts
from tests.reports.test_html import roofline_launch
from whystall.analysis.page.page import build_page
from whystall.analysis.report import ReportRequest
from whystall.analysis.results import Gain
from whystall.analysis.source_text import SourceText
from whystall.reports import words
from whystall.reports.html.page import render
from whystall.reports.words import gain


@pytest.fixture(scope="module")
def saved(command, tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "demo.whystall"
    command("demo", "-o", path)
    return path


@pytest.fixture(scope="module")
def demo(write_page):
    return write_page("demo")


@pytest.fixture(scope="module")
def kernels(as_json, saved):
    return as_json(saved)["subjects"]


def test_the_summary_has_the_figures_of_the_json(visit, demo, kernels):
    page, slow = visit(demo), kernels[0]
    assert texts(page, "nav > a") == ["Summary", "Causes", "Source", "Time", "Activity", "Roofline"]
    assert texts(page, ".verdict") == [slow["summary"]]
    assert texts(page, ".gain") == [gain(Gain(**each["gain"])) for each in slow["findings"]]
    assert [row[:3] for row in rows(page, f"{card('Kernels')} tr")] == [
        [each["short_name"], words.duration(each["seconds"]), words.percent(each["share"])]
        for each in kernels
    ]
    page.click(f"{card('Kernels')} >> text=transpose_tiled")
    assert texts(page, ".verdict") == [kernels[1]["summary"]]


def test_a_fix_across_kernels_leads_to_the_kernel_that_gains_most(visit, write_page, save, analyze):
    program = [kernel("largest", 100, dram=95), kernel("second", 60), kernel("third", 50)]
    page, first = visit(write_page(save(program))), analyze(program).rule_totals[0]
    fixes = card("Fixes across kernels")
    assert rows(page, f"{fixes} tr")[0] == [first.title, "2 kernels", f"saves about {first.gain:.0%}"]
    page.click(f"{fixes} a")
    assert rows(page, f"{card('Kernels')} tr.chosen")[0][0] == "second"


def test_a_click_leads_from_the_cause_to_the_line_and_its_fix(visit, demo, kernels):
    page, slow = visit(demo), kernels[0]
    causes = [each for each in slow["causes"] if not each["indicator"] and each["share"]]
    cause = next(each for each in causes if each["id"] == slow["bottleneck"][1])
    page.click(f'.box[title^="{cause["title"]} "]')
    assert [row[:3] for row in rows(page, f"{card('Tree')} tr")] == [
        [each["title"], words.percent(each["share"]), words.duration(each["seconds"])] for each in causes
    ]
    assert page.locator(f"{card(cause['title'])} .meaning").is_visible()
    assert [(row[0], row[2]) for row in rows(page, f"{card('Lines')} tr")] == [
        (words.percent(each["share"]), f"transpose.cu:{each['line']}") for each in cause["lines"]
    ]
    page.click(f"{card('Lines')} a")
    line = next(each for each in slow["lines"] if each["line"] == cause["lines"][0]["line"])
    counts = [words.amount(line["counts"][name]) for name in ("global_sectors", "global_sectors_ideal")]
    assert texts(page, "tr.chosen .share") == [words.percent(cause["lines"][0]["share"])]
    assert texts(page, "tr.chosen .text")[0].strip() == line["text"]
    assert texts(page, "tr.chosen .excess") == [" / ".join(counts)]
    assert slow["findings"][0]["fix"] in texts(page, ".listing .fix")[0]
    page.click(".filter")
    assert texts(page, "tr.chosen .share") == [words.percent(line["share"])]


def test_a_wait_links_to_the_line_to_blame(visit, demo, kernels):
    page = visit(demo, "tab=source")
    waiter = next(each for each in kernels[0]["lines"] if each["waits_for"])
    page.click(f'[data-line="{waiter["line"]}"] + tr .wait a')
    assert page.get_attribute("tr.chosen", "data-line") == str(waiter["waits_for"][0]["line"])


def test_a_cause_has_one_colour(visit, demo):
    page, colours = visit(demo, "tab=causes&cause=long_scoreboard"), set()
    for tab, part in (
        ("Causes", ".box.chosen"),
        ("Causes", "tr.chosen .swatch"),
        ("Summary", ".bar [data-cause=long_scoreboard]"),
        ("Source", ".listing .bar i"),
    ):
        open_tab(page, tab)
        colours.add(page.locator(part).first.evaluate("each => getComputedStyle(each).backgroundColor"))
    assert len(colours) == 1
    assert colours != {"rgba(0, 0, 0, 0)"}


def test_keys_change_the_state_and_the_address_restores_it(visit, demo, kernels):
    page = visit(demo)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    for key in ("]", "t", "2"):
        page.keyboard.press(key)
    first = texts(page, "tr.chosen")
    page.keyboard.press("ArrowDown")
    second = texts(page, "tr.chosen")
    again = visit(demo, page.url.partition("#")[2])
    assert texts(again, "tr.chosen") == second != first
    assert texts(again, "h1 option:checked") == [kernels[1]["short_name"]]
    assert again.evaluate("getComputedStyle(document.body).backgroundColor") != light
    page.go_back()
    assert texts(page, "tr.chosen") == first


def test_a_stale_address_shows_the_first_tab(visit, demo, kernels):
    page = visit(demo, "subject=9&tab=calls&cause=__proto__&file=constructor&line=x&row=-1")
    assert texts(page, ".verdict") == [kernels[0]["summary"]]
    open_tab(page, "Source")
    assert texts(page, "h2")[0].startswith("transpose.cu")


def test_figures_are_written_as_in_the_text_report(visit, demo):
    page, shares = visit(demo), [0, 0.0625, 0.1875, 0.125, 0.625, 0.00149, 0.9999, -0.0625, 1]
    call = "([name, values]) => import('page/words.js').then((all) => values.map((each) => all[name](each)))"
    for name, values in {
        "percent": [*shares, None],
        "duration": [0, 1e-10, 9.996e-7, 1.125, 0.03764, 999.7, -2e-5, None],
        "amount": [0, 9999, 10_000, 999_600, 4_718_592, 12_250, 3 * 10**12],
    }.items():
        assert page.evaluate(call, [name, values]) == list(map(getattr(words, name), values))


def test_a_kernel_without_arithmetic_has_every_view(visit, demo, kernels):
    page, slow = visit(demo, "tab=activity"), kernels[0]
    assert rows(page, f"{card('Duty cycle')} tr")[0][:2] == [
        "gated",
        words.percent(slow["duty_cycle"]["gated"]),
    ]
    levels = {each["id"]: each["value"] for each in slow["causes"]}
    assert [row[1] for row in rows(page, card("A load's wait") + " tr")] == [
        words.percent(levels[f"long_scoreboard.latency_{level}"]) for level in ("l1", "l2", "dram")
    ]
    # Each of the A100's 108 SMs can issue 4 instructions of 32 lanes in a cycle.
    assert slow["roofline"]["peak"] == pytest.approx(
        108 * 4 * 32 * slow["cycles"] / slow["seconds"], rel=0.01
    )
    open_tab(page, "Roofline")
    assert "any instruction in one lane" in texts(page, ".card .note")[0]
    open_tab(page, "Time")
    assert "modelled time" in texts(page, ".axis")[0]


def test_time_has_each_interval(visit, demo, kernels):
    said, timeline = texts(visit(demo, "tab=time"), ".interval title"), kernels[0]["timeline"]
    assert len(said) == len(timeline)
    assert f"useful lanes {words.percent(timeline[5]['duty_cycle']['gated'])}" in said[5]


def test_the_roofline_says_how_far_the_roof_is(visit, write_page, save):
    page = visit(write_page(save([roofline_launch()])))
    assert texts(page, "nav > a") == ["Summary", "Causes", "Activity", "Roofline"]
    open_tab(page, "Roofline")
    assert texts(page, ".verdict") == [
        "250 GFLOP/s at 0.5 operations a byte: 50.0% of the roof, which DRAM's bandwidth sets at 500 GFLOP/s."
    ]


def test_a_comparison_has_the_figures_of_the_json(visit, write_page, as_json, saved):
    arguments = ("diff", saved, "--pair", "transpose", "transpose_tiled")
    page, (pair,) = visit(write_page(*arguments)), as_json(*arguments)["subjects"]
    assert texts(page, ".verdict.faster")[0].startswith(f"{pair['speedup']:.2f}x faster")
    assert texts(page, f"{card('Findings that are gone')} h3") == [f["title"] for f in pair["findings_gone"]]
    assert "saves" not in page.text_content(card("Findings that are gone"))
    assert page.locator(".gone .fix").count() == 0
    assert texts(page, ".facts") == ["demo.whystall · NVIDIA A100"]
    page.click("[data-cause=stalled] a")
    stalled = next(each for each in pair["causes"] if each["id"] == "stalled")
    assert rows(page, "tr.chosen")[0][1:3] == [
        words.duration(stalled[f"seconds_{n}"]) for n in ("before", "after")
    ]
    open_tab(page, "Places")
    assert texts(page, ".quoted") == [each["text"] for each in pair["rows"] if each["text"]]


def test_a_comparison_says_what_the_text_says_of_other_kernels(visit, write_page, save):
    after = [kernel("a", 50), kernel("b", 120, dram=95), kernel("c", dram=95)]
    after[1].device = "Other GPU"
    page = visit(write_page("diff", save([kernel("a"), kernel("b")]), save(after)))
    assert rows(page, f"{card('Pairs')} tbody tr")[1][3] == "1.20x slower, 1 new finding"
    assert texts(page, ".total.slower")[0].startswith("All kernels together. 1.35x slower: 200 µs → 270 µs.")
    assert texts(page, f"{card('Pairs')} .warning")[0].startswith("b: The devices differ")
    assert "Bound by DRAM bandwidth" in texts(page, f"{card('New in c')} h3")
    open_tab(page, "Causes")
    page.keyboard.press("ArrowDown")
    assert page.get_attribute("tr.chosen", "data-cause") == "issued"


def test_beside_one_cause_a_wait_says_what_its_share_is_of(visit, demo):
    page = visit(demo, "tab=source&cause=drain")
    assert "% of the whole kernel waits" in texts(page, ".wait")[0]


def test_each_fix_shows_the_tree_that_it_would_leave(visit, demo, kernels):
    page, slow = visit(demo), kernels[0]
    best, fixes = slow["findings"][0], card("After each fix")
    assert [row[:2] for row in rows(page, f"{fixes} tr")][:2] == [
        ["as it is", words.duration(slow["seconds"])],
        [best["rule"], words.duration(slow["seconds"] * (1 - best["gain"]["expected"]))],
    ]
    drawn = page.locator(f"{fixes} tr").nth(1).locator("[data-cause=long_scoreboard]").get_attribute("title")
    assert drawn.endswith(words.percent(best["shares_after"]["long_scoreboard"]))


def test_the_summary_has_the_duty_cycle_of_the_text_report(visit, demo, kernels):
    shown = {row[0]: row[1] for row in rows(visit(demo), f"{card('Utilization')} tr")}
    assert shown["duty cycle"] == words.percent(kernels[0]["duty_cycle"]["gated"])


def test_only_a_gain_that_saves_something_is_green(visit, saved, tmp_path):
    profile = whystall.read(saved)
    page, _ = build_page(profile, ReportRequest(), SourceText(profile), None, None)
    gains = [Gain(0.3, 0.5), Gain(0, 0.2, "replayed"), Gain(None, None)]
    slow = page.subjects[0]
    page.subjects[0] = replace(slow, findings=[replace(slow.findings[0], gain=each) for each in gains])
    (path := tmp_path / "report.html").write_bytes(render(page))
    shown = visit(path)
    colours = shown.locator(".gain").evaluate_all("all => all.map((each) => getComputedStyle(each).color)")
    assert texts(shown, ".gain")[1:] == ["saves nothing as things are", "gain unknown"]
    assert colours[0] != colours[1] == colours[2]
