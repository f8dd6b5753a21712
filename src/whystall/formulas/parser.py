"""Turns a formula's text into steps for a stack machine, so that nothing recurses.

`a + 2 * b` becomes ("a", 2.0, "b", multiply, add).
"""

import math
import re
from collections import deque
from functools import cache, lru_cache
from itertools import accumulate, chain
from typing import TypeAlias, cast

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from whystall import limits
from whystall.errors import FormulaError
from whystall.formulas.operations import FUNCTIONS, OPERATORS, Operation

Steps: TypeAlias = tuple[float | str | Operation, ...]
Part: TypeAlias = deque[float | str | Operation]
"""The steps of an operand, while they are being gathered."""

# A bracket in a quoted name, or after a backslash, belongs to the name.
_BRACKET = re.compile(r"\{[^{}]*+\}|\\.|[()]")
_DEPTH_CHANGES = {"(": 1, ")": -1}
_LONGEST_QUOTE = 200

_GRAMMAR = r"""
?start: choice
?choice: either | either "if" either "else" choice -> choose
?either: both | either OR both -> binary
?both: negation | both AND negation -> binary
?negation: comparison | "not" negation -> invert
?comparison: sum | sum COMPARE sum -> binary
?sum: product | sum (PLUS | MINUS) product -> binary
?product: signed | product MULTIPLY signed -> binary
?signed: power | MINUS signed -> negate
?power: atom | atom POWER signed -> binary
?atom: NUMBER -> number
     | "missing" -> missing
     | NAME -> name
     | QUOTED -> quoted
     | REFERENCE -> name
     | NAME "(" choice ("," choice)* ")" -> call
     | "if" "(" choice "," choice "," choice ")" -> branch
     | "(" choice ")"

OR: "or"
AND: "and"
COMPARE: /[<>]=?|[=!]=/
PLUS: "+"
MINUS: "-"
MULTIPLY: /[*\/]/
POWER: "^"
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
NAME: /[A-Za-z_][A-Za-z0-9_.]*/
REFERENCE: /[$@#][0-9]+|\$\$/
QUOTED: /\{[^{}]+\}/
%ignore /\s+/
"""


@v_args(inline=True)
class ToSteps(Transformer[Token, Part]):
    operators, functions = OPERATORS, FUNCTIONS

    def number(self, token: Token) -> Part:
        return deque([value if math.isfinite(value := float(token)) else math.nan])

    def missing(self) -> Part:
        return deque([math.nan])

    def name(self, token: Token) -> Part:
        return deque([str(token)])

    def quoted(self, token: Token) -> Part:
        return deque([token[1:-1]])

    def binary(self, left: Part, operator: Token, right: Part) -> Part:
        return _applied(self.operators[operator.replace(" ", "")], left, right)

    def negate(self, _sign: Token, operand: Part) -> Part:
        return _applied(OPERATORS["negate"], operand)

    def invert(self, operand: Part) -> Part:
        return _applied(OPERATORS["not"], operand)

    def choose(self, then: Part, condition: Part, otherwise: Part) -> Part:
        return _applied(OPERATORS["if"], then, condition, otherwise)

    def branch(self, condition: Part, then: Part, otherwise: Part) -> Part:
        return self.choose(then, condition, otherwise)

    def call(self, name: Token, *arguments: Part) -> Part:
        if name not in self.functions:
            known = ", ".join(self.functions)
            raise FormulaError(f"there is no function '{_shortened(name)}'; there are {known}")
        apply, arity = self.functions[name]
        if arity not in (None, len(arguments)):
            raise FormulaError(f"'{name}' takes {arity} argument{'s' * (arity != 1)}, not {len(arguments)}")
        return _applied(Operation(apply, len(arguments)), *arguments)


def _applied(operation: Operation, *operands: Part) -> Part:
    """The longest operand takes in the others, so that a long chain is not copied for each link."""
    longest = max(range(len(operands)), key=lambda n: len(operands[n]))
    steps = operands[longest]
    steps.extendleft(reversed([*chain(*operands[:longest])]))
    steps.extend(chain(*operands[longest + 1 :], [operation]))
    return steps


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=ToSteps())


@lru_cache(maxsize=1024)
def parse(text: str) -> Steps:
    return parse_with(_parser(), text)


def parse_with(parser: Lark, text: str) -> Steps:
    try:
        _check_nesting(text)
        return tuple(cast("Part", parser.parse(text)))
    except UnexpectedInput as error:
        ended, rest = getattr(error, "token", None) == "", text[error.pos_in_stream :].strip()
        problem = "it ends too soon" if ended else f"did not expect '{_shortened(rest)}'"
    except FormulaError as error:
        problem = str(error)
    raise FormulaError(f"cannot read the formula '{_shortened(text)}': {problem}")


def _check_nesting(text: str) -> None:
    depths = accumulate(_DEPTH_CHANGES.get(found[0], 0) for found in _BRACKET.finditer(text))
    if any(depth > limits.FORMULA_NESTING for depth in depths):
        raise FormulaError(f"its brackets are nested deeper than the limit of {limits.FORMULA_NESTING}")


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
