"""Turns a formula's text into steps for a stack machine, so that nothing recurses.

`a + 2 * b` becomes ("a", 2.0, "b", multiply, add).
"""

import math
from functools import cache, lru_cache
from itertools import chain
from typing import TypeAlias, cast

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from whystall.errors import FormulaError
from whystall.formulas.operations import FUNCTIONS, OPERATORS, Operation

Steps: TypeAlias = tuple[float | str | Operation, ...]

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
class ToSteps(Transformer[Token, Steps]):
    operators, functions = OPERATORS, FUNCTIONS

    def number(self, token: Token) -> Steps:
        return (float(token),)

    def missing(self) -> Steps:
        return (math.nan,)

    def name(self, token: Token) -> Steps:
        return (str(token),)

    def quoted(self, token: Token) -> Steps:
        return (token[1:-1],)

    def binary(self, left: Steps, operator: Token, right: Steps) -> Steps:
        return (*left, *right, self.operators[operator.replace(" ", "")])

    def negate(self, _sign: Token, operand: Steps) -> Steps:
        return (*operand, OPERATORS["negate"])

    def invert(self, operand: Steps) -> Steps:
        return (*operand, OPERATORS["not"])

    def choose(self, then: Steps, condition: Steps, otherwise: Steps) -> Steps:
        return (*then, *condition, *otherwise, OPERATORS["if"])

    def branch(self, condition: Steps, then: Steps, otherwise: Steps) -> Steps:
        return self.choose(then, condition, otherwise)

    def call(self, name: Token, *arguments: Steps) -> Steps:
        if name not in self.functions:
            raise FormulaError(f"there is no function '{name}'; there are {', '.join(self.functions)}")
        apply, arity = self.functions[name]
        if arity not in (None, len(arguments)):
            raise FormulaError(f"'{name}' takes {arity} argument{'s' * (arity != 1)}, not {len(arguments)}")
        return (*chain(*arguments), Operation(apply, len(arguments)))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=ToSteps())


@lru_cache(maxsize=1024)
def parse(text: str) -> Steps:
    return parse_with(_parser(), text)


def parse_with(parser: Lark, text: str) -> Steps:
    try:
        return cast("Steps", parser.parse(text))
    except UnexpectedInput as error:
        ended = getattr(error, "token", None) == ""
        problem = "it ends too soon" if ended else f"did not expect '{text[error.pos_in_stream :].strip()}'"
        raise FormulaError(f"cannot read the formula '{text}': {problem}") from None
    except FormulaError as error:
        raise FormulaError(f"cannot read the formula '{text}': {error}") from None
