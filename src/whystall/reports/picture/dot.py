"""The picture in Graphviz's language."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from whystall.analysis.results import Report
from whystall.escaping import printable
from whystall.reports import words
from whystall.reports.picture.boxes import Box, Row, boxes
from whystall.reports.text.blocks import title, warnings

_CAPTION_WIDTH = 170
# Okabe and Ito's vermilion. The hottest path is thicker too, so it does not depend on colour.
_HOT = 'color="#d55e00", penwidth=2.5'
_FILLS = {"cause": "#ffffff", "indicators": "#f1f1f1", "place": "#e1f0fa", "advice": "#e0f4ec"}
_FACES = {
    "plain": "{}",
    "bold": "<b>{}</b>",
    "dim": '<font color="#555555">{}</font>',
    "code": '<font face="Courier">{}</font>',
}


def render(report: Report) -> bytes:
    """Of the first subject, which among kernels is the longest."""
    shown = boxes(report.subjects[0])
    # Nodes go by number, so that no name from the input is ever read as DOT.
    numbers = {box.id: number for number, box in enumerate(shown)}
    last = [f"n{numbers[box.id]}" for box in shown if box.kind == "advice"]
    statements = [
        "graph [rankdir=LR, nodesep=0.1, ranksep=0.35, pad=0.2, labelloc=t, labeljust=l, ordering=out]",
        f"graph [fontname=Helvetica, fontsize=13, label={_label(_caption(report))}]",
        'node [shape=box, style="rounded,filled", color="#999999", fontname=Helvetica, fontsize=12, '
        'height=0, margin="0.1,0.05"]',
        'edge [color="#999999", arrowhead=none, tailport=e, headport=w]',
        *(statement for box in shown for statement in _statements(box, numbers)),
        *(f"{{rank=same; {'; '.join(f'n{numbers[each]}' for each in level)}}}" for level in _levels(shown)),
        f"{{rank=sink; {'; '.join(last)}}}",
    ]
    return "".join(["digraph whystall {\n", *(f"  {each};\n" for each in statements), "}\n"]).encode(
        errors="replace"
    )


def _levels(shown: Sequence[Box]) -> list[list[str]]:
    """A cause that drifts into the next column reads as a part of its neighbour."""
    levels: list[list[str]] = [[shown[0].id]]
    while below := [box.id for box in shown if box.kind == "cause" and box.parent in levels[-1]]:
        levels.append(below)
    return levels[1:]


def _statements(box: Box, numbers: dict[str, int]) -> Iterator[str]:
    node, stress = f"n{numbers[box.id]}", f", {_HOT}" * box.is_hot
    yield f'{node} [class="{box.kind}", fillcolor="{_FILLS[box.kind]}", label={_label(box.rows)}{stress}]'
    if box.parent:
        yield f"n{numbers[box.parent]} -> {node} [weight={5 if box.is_hot else 1}{stress}]"


def _caption(report: Report) -> Iterator[Row]:
    subject, *others = report.subjects
    yield Row(title(subject, _CAPTION_WIDTH).plain, "bold")
    yield from map(Row, words.wrapped(subject.summary, _CAPTION_WIDTH))
    if more := sum(other.folded or 1 for other in others):
        what = words.plural(more, "more kernel")
        if subject.kind != "kernel":
            # A run, or the other kind of core of a hybrid.
            what = words.clipped(others[0].short_name, 80) + f" and {more - 1} more" * (more > 1)
        yield Row(f"Not shown: {what}. Choose with --kernel.", "dim")
    if subject.more_findings:
        yield Row(f"Not shown: {words.plural(subject.more_findings, 'more finding')}.", "dim")
    yield from (Row(line.plain, "dim") for line in warnings(report.warnings, _CAPTION_WIDTH))


def _label(rows: Iterable[Row]) -> str:
    lines = (_FACES[row.face].format(_literal(row.text)) for row in rows if row.text.strip())
    cells = "".join(f'<tr><td align="left">{line}</td></tr>' for line in lines)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'


def _literal(text: str) -> str:
    """Graphviz reads `\\N` and the like even in these labels, and XML forbids two more characters."""
    return escape(printable(text)).replace("\\", "\\\\").translate({0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD})
