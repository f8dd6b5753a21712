"""Finds the layout that a line is in."""

from whystall.readers.perf_stat import json_lines, separated, table, text, toplev
from whystall.readers.perf_stat.rows import Row


class Layouts:
    """Remembers what earlier lines said about later ones."""

    def __init__(self) -> None:
        self.header: table.Header | None = None
        self._separator: str | None = None

    def parse(self, line: str) -> tuple[str, Row | None]:
        """The layout's name and the row. A table's header has a layout and no row; other text has neither."""
        if pairs := json_lines.pairs_of(line):
            if header := json_lines.header(pairs):
                self.header = header
                return "json", None
            row = json_lines.parse(pairs, self.header)
            return "json" if row else "", row
        if self.header and (row := table.parse(line, self.header)):
            return "table", row
        if self._separator and (row := separated.parse(line, self._separator)):
            return "separated", row
        return self._parse_afresh(line)

    def _parse_afresh(self, line: str) -> tuple[str, Row | None]:
        if row := toplev.parse(line):
            return "toplev", row
        if row := text.parse(line):
            return "text", row
        for separator in separated.separators(line):
            if row := separated.parse(line, separator):
                self._separator = separator
                return "separated", row
        if header := table.header(line):
            self.header = header
            return "table", None
        return "", None
