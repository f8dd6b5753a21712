"""Records a command, and makes sure that what was recorded is not lost."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from whystall import readers
from whystall.errors import InputError, WhystallError
from whystall.profile import Caveat, Profile
from whystall.record.run import Plan, run


class Recorded(NamedTuple):
    profile: Profile
    failure: str | None
    """How the command failed."""


def record(plan: Plan, raw: Path, explain_failure: Callable[[str], str | None] | None = None) -> Recorded:
    """`raw` is where the plan writes. `explain_failure` is given the profiler's output."""
    outcome, profiler = run(plan, watch=bool(explain_failure)), Path(plan.arguments[0]).name
    ending = f"signal {-outcome.status}" if outcome.status < 0 else f"status {outcome.status}"
    if not raw.is_file() or not raw.stat().st_size:
        cause = explain_failure(outcome.output) if explain_failure else None
        raise WhystallError(f"nothing was recorded: {cause or f'{profiler} ended with {ending}; see above'}")
    try:
        profile, caveats, failure = readers.read([raw]), list(plan.caveats), None
    except InputError as error:
        cause = str(error).removeprefix(f"{raw}: ")
        raise WhystallError(
            f"the command ended with {ending}, and its recording cannot be used: {cause}"
        ) from None
    if outcome.was_interrupted:
        caveats.append(
            Caveat("partial-run", "The command was interrupted, so this is only the start of its run.")
        )
    elif outcome.status:
        failure = f"the command ended with {ending}"
        caveats.append(Caveat("partial-run", f"The command ended with {ending}."))
    remedy = {"causes": plan.no_causes} if plan.no_causes else {}
    subjects = [replace(subject, remedies={**subject.remedies, **remedy}) for subject in profile.subjects]
    return Recorded(replace(profile, subjects=subjects, caveats=[*caveats, *profile.caveats]), failure)


def free_name(stem: str, suffix: str) -> Path:
    """In the working folder, and of no file that is there."""
    names = (Path(f"{stem}{f'-{number}' * (number > 1)}{suffix}") for number in count(1))
    return next(name for name in names if not name.exists())
