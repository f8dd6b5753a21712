"""The picture laid out by the Graphviz that pygraphviz bundles."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from whystall.analysis.results import Report
from whystall.errors import MissingPackageError
from whystall.reports.picture import dot


def render(report: Report) -> bytes:
    try:
        import pygraphviz
    except ImportError:
        raise MissingPackageError("SVG needs Graphviz", "whystall[svg]") from None
    graph = pygraphviz.AGraph(string=dot.render(report).decode())
    with _without_standard_error():
        drawing: bytes = graph.draw(format="svg", prog="dot")
    return drawing


@contextmanager
def _without_standard_error() -> Iterator[None]:
    """The bundled Fontconfig warns of each setting of the system's that is newer than itself."""
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)
