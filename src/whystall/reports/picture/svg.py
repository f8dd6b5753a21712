"""The picture laid out by the Graphviz that pygraphviz bundles."""

from whystall.analysis.results import Report
from whystall.errors import MissingPackageError
from whystall.reports.picture import dot


def render(report: Report) -> bytes:
    try:
        import pygraphviz
    except ImportError:
        raise MissingPackageError("SVG needs Graphviz", "whystall[svg]") from None
    drawing: bytes = pygraphviz.AGraph(string=dot.render(report).decode()).draw(format="svg", prog="dot")
    return drawing
