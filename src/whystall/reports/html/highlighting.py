"""Source lines as pieces of text, each with the name of its style."""

from collections.abc import Sequence

from pygments.token import Comment, Keyword, Name, Number, String, is_token_subtype

from whystall.reports.lexers import lexer_for

# The first that fits is taken.
_STYLES = (
    (Comment.Preproc, "keyword"),
    (Comment.PreprocFile, "string"),
    (Comment, "comment"),
    (Keyword.Type, "type"),
    (Keyword, "keyword"),
    (Name.Builtin, "type"),
    (Name.Function, "function"),
    (String, "string"),
    (Number, "number"),
)


def highlight(path: str, lines: Sequence[str]) -> list[list[tuple[str, str]]]:
    rows: list[list[tuple[str, str]]] = [[]]
    for _, token, text in lexer_for(path).get_tokens_unprocessed("".join(f"{line}\n" for line in lines)):
        style = next((style for kind, style in _STYLES if is_token_subtype(token, kind)), "")
        for n, piece in enumerate(text.split("\n")):
            if n:
                rows.append([])
            if rows[-1] and rows[-1][-1][0] == style:
                rows[-1][-1] = style, rows[-1][-1][1] + piece
            elif piece:
                rows[-1].append((style, piece))
    # A lexer that drops or moves text must not put a line's figures beside another's code.
    return [
        row if "".join(piece for _, piece in row) == line else [("", line)]
        for line, row in zip(lines, rows + [[]] * len(lines), strict=False)
    ]
