"""Which language a source file is highlighted as."""

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename, get_lexer_by_name

from whystall.symbols.names import file_name

# By suffix, where Pygments would choose another language or none.
_LANGUAGES = {
    **dict.fromkeys(("h", "hh", "hpp", "inc"), "cuda"),
    **dict.fromkeys(("cuf", "for", "f77", "f95", "f08"), "fortran"),
    "m": "objective-c",
    "s": "gas",
}


def lexer_for(path: str) -> Lexer:
    """CUDA, which is C++ and more, unless the name says otherwise."""
    name = file_name(path).lower()
    language = _LANGUAGES.get(name.rpartition(".")[2])
    known = None if language else find_lexer_class_for_filename(name)
    lexer: Lexer = known() if known else get_lexer_by_name(language or "cuda")
    return lexer
