"""What each cause and rule means. A rule carries its own; those of causes are in explanations/."""

import re
from importlib.resources import files
from typing import Literal, NamedTuple

from whystall.errors import ChoiceError
from whystall.hardware import decode
from whystall.hardware.rule import Explanation, rules


class Topic(NamedTuple):
    name: str
    kind: Literal["cause", "rule"]
    explanation: Explanation
    related: list[str]
    """A cause's rules, or a rule's causes."""


def all_topics() -> list[Topic]:
    topics, package = [], files(__package__)
    for model in sorted(folder.name for folder in (package / "rules").iterdir()):
        causes = {name: [c for case in rule.case for c in case.causes] for name, rule in rules(model).items()}
        file = package / "explanations" / f"{model}.toml"
        explained = decode(file, dict[str, Explanation]) if file.is_file() else {}
        for cause, explanation in explained.items():
            topics.append(Topic(cause, "cause", explanation, [r for r in causes if cause in causes[r]]))
        for name, rule in rules(model).items():
            topics.append(
                Topic(
                    name,
                    "rule",
                    rule.explain or explained[causes[name][0]],
                    list(dict.fromkeys(causes[name])),
                )
            )
    return topics


def topic(name: str) -> Topic:
    """By its name or an unambiguous part of it, with either of - and _."""
    topics, wanted = all_topics(), _plain(name).removeprefix("stall")
    matches = [each for each in topics if _plain(each.name) in (wanted, _plain(name))]
    matches = matches or [each for each in topics if wanted in _plain(each.name)]
    if len(matches) != 1:
        problem = f"'{name}' is ambiguous" if matches else f"there is no cause or rule '{name}'"
        raise ChoiceError(problem, (each.name for each in matches or topics), most=len(topics))
    return matches[0]


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
