"""Writes the same counts in each of perf stat's layouts and in any locale."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple


class Locale(NamedTuple):
    decimal: str = "."
    thousands: str = ""
    group: str = r"(\d{3})+"

    def number(self, value, places, grouped=False):
        whole, _, fraction = f"{value:.{places}f}".partition(".")
        if grouped:
            whole = re.sub(rf"(?<=\d)(?={self.group}$)", self.thousands, whole)
        return whole + (self.decimal + fraction if fraction else "")


LOCALES = {
    "C": Locale(),
    "en_US": Locale(".", ","),
    "de_DE": Locale(",", "."),
    "fr_FR": Locale(",", "\u202f"),
    "sv_SE": Locale(",", " "),
    "de_CH": Locale(".", "\u2019"),
    "en_IN": Locale(".", ",", r"(\d\d)*\d{3}"),
    "cmn_TW": Locale(".", ",", r"(\d{4})+"),
}


@dataclass
class Count:
    event: str
    value: float | None
    """None if it was not counted."""
    running: float = 100
    error: float | None = None
    percentages: dict[str, float] = field(default_factory=dict)
    place: str = ""
    time: float | None = None

    @property
    def unit(self):
        return "msec" if "clock" in self.event else ""

    def shown(self, locale, places=None, grouped=False):
        places = places or (2 if self.unit else 0)
        return "<not counted>" if self.value is None else locale.number(self.value, places, grouped)

    @property
    def prefix(self):
        cpus = ["2"] if re.fullmatch(r"[SN]\d.*", self.place) else []
        return [*([f"{self.time:16.9f}"] if self.time else []), *([self.place] if self.place else []), *cpus]


def text(counts, locale=LOCALES["en_US"], command="./app", elapsed=2.5):
    lines = []
    for count in counts:
        prefix = "".join(f"{cell:<12} " for cell in count.prefix)
        comments = [f"# {locale.number(v, 1):>8} %  {name}" for name, v in count.percentages.items()] or [""]
        line = f"{prefix}{count.shown(locale, grouped=True):>18} {count.unit:<4} {count.event:<32} "
        line += f"\n{prefix}{'':50}".join(comments)
        line += f"  ( +- {locale.number(count.error, 2):>5}% )" if count.error else ""
        lines.append(line + (f"  ({locale.number(count.running, 2)}%)" if count.running < 100 else ""))
    if counts[0].time:
        return "\n".join(["#           time             counts unit events", *lines, ""])
    footer = f"{locale.number(elapsed, 9):>18} seconds time elapsed"
    return "\n".join(["", f" Performance counter stats for '{command}':", "", *lines, "", footer, ""])


def separated(counts, locale=LOCALES["C"], separator=","):
    lines = []
    for count in counts:
        error = [f"{locale.number(count.error, 2)}%"] if count.error else []
        front = [
            count.shown(locale),
            count.unit,
            count.event,
            *error,
            "9876",
            locale.number(count.running, 2),
        ]
        # perf ends a metric at the first character that is neither a digit nor a point.
        metrics = [[locale.number(v, 1).split(",")[0], f"%  {name}"] for name, v in count.percentages.items()]
        for metric in metrics or [["", ""]]:
            lines.append(separator.join([*count.prefix, *front, *metric]))
            front = [""] * 5
    return "\n".join([*lines, ""])


def json_lines(counts, locale=LOCALES["C"]):
    lines = []
    for count in counts:
        prefix = f'"interval" : {count.time:.9f}, ' if count.time else ""
        if count.place.startswith("CPU"):
            prefix += f'"cpu" : "{count.place[3:]}", '
        elif count.place:
            prefix += f'"{"core" if count.place.startswith("S") else "thread"}" : "{count.place}", '
        front = f'"counter-value" : "{count.shown(locale, 6)}", "unit" : "{count.unit}", '
        front += f'"event" : "{count.event}", '
        front += f'"variance" : {locale.number(count.error, 2)}, ' if count.error else ""
        front += f'"event-runtime" : 9876, "pcnt-running" : {locale.number(count.running, 2)}, '
        metrics = [
            f'"metric-value" : "{locale.number(value, 6)}", "metric-unit" : "%  {name}"'
            for name, value in count.percentages.items()
        ]
        for metric in metrics or [""]:
            lines.append(f"{{{prefix}{front}{metric}}}")
            front = ""
    return "\n".join([*lines, ""])


def totals(profile, subject=0):
    """The sum of each metric that has values on the subject's tracks."""
    chosen = profile.subjects[subject]
    return {
        event.metric: sum(block.value.sum() for block in profile.values.blocks(event.metric, chosen.tracks))
        for event in chosen.events
        if event.metric in profile.metrics and profile.metrics[event.metric].measured[chosen.tracks].any()
    }


def percentages(profile, subject=0):
    """The printed shares that the profile holds, by cause."""
    by_metric = totals(profile, subject)
    sums = {e.name: by_metric[e.metric] for e in profile.subjects[subject].events if e.metric in by_metric}
    return {
        name.removeprefix("recorded."): 100 * amount / (sums["recorded_weight"] - sums.get(f"un{name}", 0))
        for name, amount in sums.items()
        if name.startswith("recorded.")
    }
