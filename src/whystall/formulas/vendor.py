"""The dialect of Intel's, Linux's and Arm's metric files.

`|`, `^` and `&` are logical, and bind less tightly than comparisons, as in perf's expr.y.
"""

import re
from collections import deque
from collections.abc import Callable
from functools import cache

from lark import Lark, Token, v_args

from whystall.formulas.formula import Formula
from whystall.formulas.operations import VENDOR_FUNCTIONS, VENDOR_OPERATORS
from whystall.formulas.parser import Part, ToSteps, parse_with

_GRAMMAR = r"""
?start: choice
?choice: either | either "if" either "else" choice -> choose
?either: one | either OR one -> binary
?one: both | one XOR both -> binary
?both: comparison | both AND comparison -> binary
?comparison: sum | sum COMPARE sum -> binary
?sum: product | sum (PLUS | MINUS) product -> binary
?product: signed | product MULTIPLY signed -> binary
?signed: atom | MINUS signed -> negate | "!" signed -> invert
?atom: NUMBER -> number
     | NAME -> name
     | NAME "(" choice ("," choice)* ")" -> call
     | "(" choice ")"

OR: "|"
XOR: "^"
AND: "&"
COMPARE: /[<>]( *=)?|[=!]=/
PLUS: "+"
MINUS: "-"
MULTIPLY: /[*\/%]/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
NAME: /#?[A-Za-z_](@[^@]*@|\\.|[A-Za-z0-9_.:?]+)*/
%ignore /\s+/
"""


@v_args(inline=True)
class _ToSteps(ToSteps):
    operators, functions = VENDOR_OPERATORS, VENDOR_FUNCTIONS

    def name(self, token: Token) -> Part:
        r"""perf writes the event cpu/a-b,edge/ as cpu@a\-b\,edge@."""
        return deque([re.sub(r"\\(.)", r"\1", token.replace("@", "/"))])


def vendor_formula(text: str, meaning: Callable[[str], str | float]) -> Formula:
    """`meaning` turns each of the file's names into ours, or into a value."""
    steps = parse_with(_parser(), text)
    return Formula(text, tuple(meaning(step) if isinstance(step, str) else step for step in steps))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_ToSteps())
