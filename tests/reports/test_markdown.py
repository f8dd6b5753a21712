import pytest
from markdown_it import MarkdownIt

from tests.analysis.diff.runs import kernel
from tests.builders.timelines import pytorch_trace, training
from tests.reports.documents import Page, program

MARKUP = [
    "<img src=x>",
    "a|b",
    "`x` **y**",
    "``",
    "[a](http://b.example)",
    "@team #1",
    "a\\|b",
    "$x$ ~~y~~ &amp;",
]


@pytest.mark.parametrize("name", MARKUP)
def test_names_stay_text_in_markdown(save, command, tmp_path, name):
    (tmp_path / "app.c").write_text(f"{name}\n" * 9)
    old, new, source = save(program()), save(program(f"f{name}")), ("--source-dir", tmp_path)
    for arguments in (("analyze", new, *source), ("diff", old, new, *source), ("top", new)):
        page = Page(
            MarkdownIt("commonmark")
            .enable(["table", "strikethrough"])
            .render(command(*arguments, "-f", "md"))
        )
        assert not page.tags & {"img", "a", "em", "s"}
        assert name in page.text


def test_backquotes_in_names_stay_text(save, command):
    before, after = kernel(), kernel()
    before.device, after.device = "A`1", "B`2"
    assert r"A\`1, then B\`2" in command("diff", save([before]), save([after]), "-f", "md")


def test_a_bar_in_a_heading_does_not_break_the_table(save, command):
    text = command("top", save(program()), "--derive", "a|b=1", "-f", "md")
    page = Page(MarkdownIt("commonmark").enable("table").render(text))
    assert "table" in page.tags
    assert "a|b" in page.text


def test_a_view_names_its_unit(save, command):
    assert command("top", save(pytorch_trace(training())), "-f", "md").startswith("| `gpu_time (ns)` |")


def test_each_level_of_causes_is_indented_further(save, command):
    text = command(save(pytorch_trace(training())), "-f", "md")
    rows = [line for line in text.splitlines() if "data loader |" in line or "launched yet" in line]
    assert [row.count("&emsp;") for row in rows] == [1, 2]


def test_what_a_limit_cuts_is_mentioned(save, command, as_json):
    path = save(pytorch_trace(training()))
    (subject,) = as_json(path, "--limit", "1")["subjects"]
    text, rest = command(path, "--limit", "1", "-f", "md"), subject["lines"][-1]
    assert f"| {rest['folded']} more lines | {rest['share']:.1%} |" in text
    assert f"And {subject['more_findings']} more finding" in text
