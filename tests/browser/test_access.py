"""Using the page by keyboard, in a narrow window, and with weak eyes."""

import pytest

from tests.browser.reading import card, open_tab, overflows, texts
from tests.builders.calls import calls

# This lists the texts whose contrast with the nearest background behind them is below WCAG's 4.5.
FAINT_TEXTS = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const luminance = (colour) => {
    const [red, green, blue] = channels(colour).map((v) => v / 255)
      .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const hasText = (each) => [...each.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return [...document.querySelectorAll("header *, main :not(title)")].filter(hasText).filter((each) => {
    let behind = each;
    while (channels(getComputedStyle(behind).backgroundColor)[3] === 0) behind = behind.parentElement;
    const ink = getComputedStyle(each)[each instanceof SVGElement ? "fill" : "color"];
    const [a, b] = [ink, getComputedStyle(behind).backgroundColor].map(luminance);
    return (Math.max(a, b) + 0.05) / (Math.min(a, b) + 0.05) < 4.5;
  }).map((each) => each.textContent);
}"""
FOCUSED = "document.activeElement.textContent"


@pytest.fixture(scope="module")
def demo(write_page):
    return write_page("demo")


def background(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_all_text_has_enough_contrast(visit, demo, theme):
    page = visit(demo, f"theme={theme}&line=7")
    for tab in texts(page, "nav > a"):
        open_tab(page, tab)
        assert page.evaluate(FAINT_TEXTS) == [], tab


def test_every_tab_fits_700_pixels(visit, demo):
    page = visit(demo, "subject=1")
    page.set_viewport_size({"width": 700, "height": 700})
    for tab in texts(page, "nav > a"):
        open_tab(page, tab)
        assert not overflows(page), tab
    open_tab(page, "Causes")
    assert page.locator(".cause-details .meaning").first.bounding_box()["y"] < 400
    assert page.locator(f"{card('Tree')} tr.chosen td").first.bounding_box()["width"] >= 130


def test_a_filter_stays_in_sight(visit, demo):
    page = visit(demo, "tab=source&cause=long_scoreboard")
    page.set_viewport_size({"width": 900, "height": 300})
    page.evaluate("scrollTo(0, 1e6)")
    assert page.evaluate("scrollY") > 100
    assert 0 <= page.locator(".filter").bounding_box()["y"] < 150


def test_shortcuts_work_in_a_drop_down_and_do_not_change_it(visit, demo):
    page = visit(demo)
    light = background(page)
    page.focus("h1 select")
    for key in "t2":
        page.keyboard.press(key)
    assert (texts(page, "h1 option:checked"), texts(page, "nav .current")) == (["transpose"], ["Causes"])
    assert background(page) != light


def test_the_focus_follows_a_move(visit, demo):
    page = visit(demo, "tab=causes")
    page.keyboard.press("ArrowDown")
    assert page.evaluate(FOCUSED) == texts(page, "tr.chosen a")[0]
    page.focus(f"{card('Lines')} a")
    page.keyboard.press("Enter")
    assert page.evaluate(FOCUSED) == page.get_attribute("tr.chosen", "data-line")


def test_only_moves_are_in_the_history(visit, demo):
    page = visit(demo)
    open_tab(page, "Causes")
    steps = page.evaluate("history.length")
    for key in ("t", "Escape", "Escape", "2"):
        page.keyboard.press(key)
    dark = background(page)
    assert page.evaluate("history.length") == steps
    page.go_back()
    assert (texts(page, "nav .current"), background(page)) == (["Summary"], dark)


def test_what_was_opened_stays_open(visit, demo):
    page = visit(demo)
    page.locator(".finding summary").first.click()
    for tab in ("Causes", "Summary"):
        open_tab(page, tab)
    assert page.locator("details[open]").count() == 1


def test_the_focus_goes_to_the_line_that_a_wait_leads_to(visit, demo):
    page = visit(demo, "tab=source")
    page.focus(".wait a")
    page.keyboard.press("Enter")
    assert page.evaluate(FOCUSED) == page.get_attribute("tr.chosen", "data-line")


def test_a_line_without_cost_takes_the_focus_too(visit, write_page, database):
    page = visit(
        write_page(database(calls({"main;1;solve;10;sweep;20": 8, "main;1;solve;12": 1}))), "tab=calls"
    )
    page.focus(".full-name a")
    page.keyboard.press("Enter")
    assert page.evaluate(FOCUSED) == page.get_attribute("tr.chosen", "data-line") == "10"


def test_the_focus_stays_where_lines_are_unfolded(visit, demo):
    page = visit(demo, "tab=source")
    first = page.get_attribute(".fold button", "data-opens")
    page.focus(".fold button")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.dataset.line") == first


def test_the_callers_are_in_sight_beside_a_deep_flame_graph(visit, write_page, database):
    path = ";".join(f"f{depth};1" for depth in range(40))
    page = visit(write_page(database(calls({path: list(range(1, 33))}))), "tab=calls")
    page.set_viewport_size({"width": 1280, "height": 720})
    caller = page.locator(f"{card('Called by')} tr").first.bounding_box()
    assert caller["y"] + caller["height"] < 720
