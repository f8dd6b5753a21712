"""What each cause and rule means. A rule carries its own; those of causes are in explanations/."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from whystall.errors import ChoiceError
from whystall.hardware import decode, files_in, plain
from whystall.hardware.rule import Explanation, rules

# Other GPUs borrow some of these models' names, and explain them in their own terms.
_NAMED_FIRST = ("cpu", "nvidia", "program")


class Topic(NamedTuple):
    name: str
    kind: Literal["cause", "rule"]
    explanation: Explanation
    related: list[str]
    """A cause's rules, or a rule's causes."""
    elsewhere: Mapping[str, Explanation] = {}
    """By their names, what it means in the models that borrow it."""


def all_topics() -> list[Topic]:
    topics: dict[str, Topic] = {}
    for model in dict.fromkeys([*_NAMED_FIRST, *files_in("models")]):
        for each in _topics(model):
            if first := topics.get(each.name):
                topics[each.name] = first._replace(elsewhere={**first.elsewhere, model: each.explanation})
            else:
                topics[each.name] = each
    return list(topics.values())


def _topics(model: str) -> Iterator[Topic]:
    causes = {name: [c for case in rule.case for c in case.causes] for name, rule in rules(model).items()}
    file = files_in("explanations").get(model)
    explained = decode(file, dict[str, Explanation]) if file else {}
    for cause, explanation in explained.items():
        yield Topic(cause, "cause", explanation, [rule for rule in causes if cause in causes[rule]])
    for name, rule in rules(model).items():
        yield Topic(
            name, "rule", rule.explain or explained[causes[name][0]], list(dict.fromkeys(causes[name]))
        )


def topic(name: str) -> Topic:
    """By its name or an unambiguous part of it, with either of - and _."""
    topics, wanted = all_topics(), plain(name).removeprefix("stall")
    matches = [each for each in topics if plain(each.name) in (wanted, plain(name))]
    matches = matches or [each for each in topics if wanted in plain(each.name)]
    if len(matches) != 1:
        problem = f"'{name}' is ambiguous" if matches else f"there is no cause or rule '{name}'"
        raise ChoiceError(problem, (each.name for each in matches or topics), most=len(topics))
    return matches[0]
