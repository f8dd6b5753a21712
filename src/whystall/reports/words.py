"""How figures, places and sentences are written and fitted to a width, in every form of a report.

`html/scripts/words.js` writes figures the same way, and a browser test compares the two.
"""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from whystall.analysis.results import Cause, Gain, RuleTotal, Subject
from whystall.escaping import printable
from whystall.symbols import names

_TIME_UNITS = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
_COUNT_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))
_EIGHTHS = " ▏▎▍▌▋▊▉"
_MAX_INDICATORS_OF_A_FAMILY = 3
_MIN_WRAP_WIDTH = 40
# A smaller gain would be written as 0%.
_MIN_GAIN = 0.005
_FINAL_NUMBER = re.compile(r"_[0-9]{1,6}\Z")
_UNBREAKABLE_SPACE = "\0"
_LINE_METRIC_NAMES = {
    "warp_instructions": "instructions executed",
    "latency": "latency from issue to completion, which is not lost time",
    "threads_reached": "lanes that reach them",
}
RESOURCE_NAMES = {"dram": "DRAM", "l2": "L2", "l1": "L1"}


def percent(share: float | None) -> str:
    return "?" if share is None else f"{share:.1%}"


def duration(seconds: float | None) -> str:
    """Write a time to three significant digits, as in "37.6 ms"."""
    if seconds is None:
        return ""
    if seconds < 0:
        return f"-{duration(-seconds)}"
    rounded = float(f"{seconds:.3g}")
    scale, unit = next(((scale, unit) for scale, unit in _TIME_UNITS if rounded >= scale), (1e-9, "ns"))
    value = rounded / scale
    decimals = 0 if value >= 99.95 or not value else 1 if value >= 9.995 else 2
    return f"{value:.{decimals}f} {unit}"


def amount(count: int | None) -> str:
    """Write a count in full below 10,000, and else to three significant digits, as in "4.72M"."""
    if count is None:
        return ""
    if count < 10_000:
        return str(count)
    rounded = float(f"{count:.3g}")
    scale, prefix = next((scale, prefix) for scale, prefix in _COUNT_PREFIXES if rounded >= scale)
    return f"{rounded / scale:g}{prefix}"


def figure(value: float | None) -> str:
    """Write a number to at least four significant digits."""
    if value is None:
        return ""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def bar(share: float | None, width: int) -> str:
    cells, eighths = divmod(round(min(max(share or 0, 0), 1) * width * 8), 8)
    return ("█" * cells + _EIGHTHS[eighths].strip()).ljust(width)


def plural(count: int, noun: str, suffix: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else suffix}"


def file_name(path: str) -> str:
    return printable(names.file_name(path))


def place(file: str | None, line: int | None, function: str | None = None) -> str:
    if file and line:
        return f"{file_name(file)}:{line}"
    return printable(names.in_function(function)) if function else "no line"


def gain(estimate: Gain) -> str:
    """Write what a fix saves, as in "saves about 70%, at most 83%". After a warm-up, say what that is of."""
    expected, at_most = estimate.headline.expected, estimate.headline.at_most
    whole = " of the time after the warm-up" if estimate.steady else ""
    if at_most is not None and at_most < (0.01 if 0 < (expected or 0) < _MIN_GAIN else _MIN_GAIN):
        return f"saves under 1%{whole}"
    if estimate.method == "replayed" and expected is not None and expected < _MIN_GAIN:
        return f"saves nothing{whole} as things are"
    # Rounded to 100%, an estimate would promise a kernel that takes no time, and a bound would say nothing.
    parts = []
    if expected is not None:
        parts.append("little" if expected < _MIN_GAIN else f"about {min(expected, 0.99):.0%}")
    if at_most is not None and at_most < 1 - _MIN_GAIN:
        parts.append(f"at most {at_most:.0%}")
    return ", ".join([f"saves {parts[0]}{whole}", *parts[1:]]) if parts else "gain unknown"


def gain_of_a_fix(estimate: Gain) -> str:
    """Write the gain as a clause."""
    phrase = gain(estimate)
    return f"a fix {phrase}" if phrase.startswith("saves") else phrase


def is_worthwhile(estimate: Gain) -> bool:
    """Tell whether a fix is known to save something, so that its gain may be shown as good news."""
    expected, at_most = estimate.headline.expected, estimate.headline.at_most
    return ((at_most or 0) if expected is None else expected) >= _MIN_GAIN


def notable_totals(totals: list[RuleTotal]) -> list[RuleTotal]:
    """Unless kernels share a fault, their own findings say as much as the totals."""
    return totals if any(len(total.kernels) > 1 for total in totals) else []


def rule_total(total: RuleTotal) -> str:
    return f"saves about {min(total.gain, 0.99):.0%}"


def together(subject: Subject) -> str:
    """Say what the best fixes save together, and what limits the kernel after them."""
    if not (fixed := subject.together):
        return ""
    *others, last = fixed.rules
    if not others:
        return f"After fixing {last}, the next limit is: {fixed.summary}."
    saved = f"Fixing {', '.join(others)} and {last} together saves about {min(fixed.gain, 0.99):.0%}."
    return f"{saved} The next limit is then: {fixed.summary}."


def likely_range(subject: Subject) -> str:
    """Say how sure a simulated time is, and what it assumes of the caches."""
    if not subject.seconds_range:
        return ""
    launches = subject.launches or 1
    low, high = (duration(seconds / launches) for seconds in subject.seconds_range)
    return f"Likely {low} to {high}{' each' * (launches > 1)} on hardware, with {subject.caches} caches."


def length(subject: Subject) -> str:
    """Write how long a subject took, in cycles if it has no time."""
    if subject.seconds and subject.core_share is not None:
        return f"{percent(subject.core_share)} of {duration(subject.seconds)}"
    return duration(subject.seconds) or (f"{subject.cycles:,} cycles" if subject.cycles else "")


def facts(subject: Subject) -> list[str]:
    """List a subject's device, launches, time and basis, as far as they are known."""
    time = length(subject)
    if subject.launches and subject.launches > 1 and subject.seconds:
        time += f" in all, {duration(subject.seconds / subject.launches)} each"
    launches = plural(subject.launches, "launch", "es") if subject.launches else ""
    known = (subject.device, launches if subject.kind == "kernel" else "", time, subject.basis)
    return [printable(fact) for fact in known if fact]


def line_shares(subject: Subject) -> str:
    """Say what the shares of lines are shares of."""
    metric = subject.line_metric or ""
    if metric == "samples" and subject.basis == "simulated":
        return "share of warps' cycles"
    if metric == "samples" and subject.counts.samples:
        return f"share of {plural(subject.counts.samples, 'sample')}"
    return f"share of {printable(_LINE_METRIC_NAMES.get(metric, metric))}"


def launch_sites(subject: Subject) -> str:
    """Say which lines of a script launch a kernel, if the input knows."""
    sites = subject.launched_from
    names = [
        plural(site.folded, "more line") if site.folded else place(site.file, site.line) for site in sites
    ]
    if len(sites) > 1:
        names = [f"{name} ({site.share:.0%})" for name, site in zip(names, sites, strict=True)]
    return f"Launched from {', '.join(names)}." if names else ""


def reason_id(cause: Cause) -> str:
    """Give the vendor's name for a stall reason, or nothing if the title already says it."""
    is_reason = cause.parent == "stalled" and not cause.folded
    return printable(cause.id) if is_reason and cause.id.replace("_", " ") != cause.title else ""


def main_indicators(indicators: Sequence[Cause]) -> list[Cause]:
    """Keep only the first few of each family, such as the pipes. Indicators come largest first."""
    kept, seen = [], Counter[str]()
    for indicator in indicators:
        family = indicator.id.rpartition(".")[0]
        seen[family] += 1
        # The id of an indicator without a family is just its cause and its name.
        if "." not in family or seen[family] <= _MAX_INDICATORS_OF_A_FAMILY:
            kept.append(indicator)
    return kept


def indicator_phrases(indicators: Sequence[Cause], subject: Subject) -> list[str]:
    """In a measured subject, the modelled indicators share one last phrase that calls them so."""
    if subject.basis == "simulated":
        return [indicator.detail or "" for indicator in indicators]
    modelled = [indicator.detail or "" for indicator in indicators if indicator.basis == "modelled"]
    measured = [indicator.detail or "" for indicator in indicators if indicator.basis != "modelled"]
    return [*measured, f"modelled {', '.join(modelled)}"] if modelled else measured


def clipped(text: str, width: int) -> str:
    """Make text printable, and cut its end to fit so many terminal cells.

    A name's final number stays, since that is all that tells Inductor's kernels apart.
    """
    text = printable(text)
    if cell_len(text) <= width:
        return text
    number = found[0] if (found := _FINAL_NUMBER.search(text)) and width >= 2 * len(found[0]) else ""
    return f"{set_cell_size(text, max(width - 1 - len(number), 0))}…{number}"


def clipped_start(text: str, width: int) -> str:
    """Cut the start of a place, whose end matters most. Nothing is left if too little would be."""
    if len(text) <= width:
        return text
    return f"…{text[len(text) - width + 1 :]}" if width > 4 else ""


def padded(text: str, width: int) -> str:
    return set_cell_size(clipped(text, width), width)


def wrapped(text: str, width: int, indent: str = "", first: str | None = None) -> list[str]:
    """Break text into lines, of which the first starts with `first` if that is given.

    A command in backquotes stays on one line, so that it can be copied.
    """
    protected = re.sub(
        r"`[^`]*`", lambda command: command[0].replace(" ", _UNBREAKABLE_SPACE), printable(text)
    )
    lines = textwrap.wrap(
        protected,
        max(width, _MIN_WRAP_WIDTH),
        initial_indent=indent if first is None else first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_UNBREAKABLE_SPACE, " ") for line in lines]


def packed(phrases: Sequence[str], indent: str, width: int) -> list[str]:
    """Put as many whole phrases on each line as fit."""
    separator, lines = " · ", list[str]()
    for phrase in phrases:
        if lines and len(lines[-1]) + len(separator) + len(phrase) <= width:
            lines[-1] += separator + phrase
        else:
            lines.append(indent + phrase)
    return lines
