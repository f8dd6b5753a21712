"""The building blocks of all text output: paragraphs, a subject's title, warnings and an ASCII form."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from whystall.analysis.results import Subject
from whystall.profile import ProfileWarning
from whystall.reports import words

# Each stand-in is one character, so that columns stay aligned. A bar is rounded to whole cells.
_ASCII = str.maketrans(
    {
        **dict.fromkeys("█▉▊▋▌", "#"),
        **dict.fromkeys("▍▎▏", " "),
        **dict.fromkeys("→↳", ">"),
        "─": "-",
        "│": "|",
        "├": "|",
        "└": "`",
        "┊": ":",
        "·": "-",
        "…": "~",
        "±": "~",
        "µ": "u",
    }
)


def to_ascii(text: str) -> str:
    """Replace the symbols that reports draw with by ASCII. Other characters, as in users' names, stay."""
    return text.translate(_ASCII)


def wrapped_lines(text: str, width: int, style: str = "", indent: str = "") -> list[Text]:
    return [Text(line, style) for line in words.wrapped(text, width, indent)]


def warning_lines(warnings: Iterable[ProfileWarning], width: int) -> Iterator[Text]:
    for warning in warnings:
        for line in words.wrapped(warning.message, width, "  ", f"! {warning.code}: "):
            yield Text(line, "yellow")


def title(subject: Subject, width: int) -> Text:
    """Give a subject's name with its device, launches, time and basis."""
    rest = "".join(f" · {fact}" for fact in words.facts(subject))
    name = words.clipped(subject.short_name, max(width - len(rest), 30))
    return Text.assemble((name, "bold"), words.clipped(rest, width - len(name)))


def paragraphs(blocks: Iterable[Iterable[Text]]) -> list[Text]:
    """Join the blocks that are not empty, with a blank line between them."""
    return [line for block in map(list, blocks) if block for line in (Text(), *block)][1:]
