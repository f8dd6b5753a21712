"""Counts of CPU events, as `perf stat -x,` and `perf script` write them."""


def stat(counts, printed=(), *, start=""):
    """`counts` are pairs of an event and a count, or triples with the percentage of the time it ran."""
    rows = counts.items() if isinstance(counts, dict) else counts
    lines = [
        f"{start}{'<not counted>' if count is None else count},,{event},1000,{(*running, 100)[0]:.2f},,"
        for event, count, *running in rows
    ]
    lines += [f"{start},,,,,{percent},%  tma_{cause}" for cause, percent in dict(printed).items()]
    return "\n".join(lines) + "\n"


def intervals(*counts):
    return "".join(stat(each, start=f"{second}.000000000,") for second, each in enumerate(counts, 1))


def slots(retiring, bad_speculation, frontend, backend, **level2):
    """Intel's fixed counters."""
    counts = {"retiring": retiring, "bad-spec": bad_speculation, "fe-bound": frontend, "be-bound": backend}
    total = sum(counts.values())
    counts |= {name.replace("_", "-"): count for name, count in level2.items()}
    return {"slots": total} | {f"topdown-{name}": count for name, count in counts.items()}


def script(places):
    """`places` maps (function, line) to each event's period there."""
    return "".join(
        f"app 7/7 1.{n:06}: {period} {event}:\n\t{4096 + line:x} {function} (/app)\n  app.c:{line}\n\n"
        for n, ((function, line), periods) in enumerate(places.items())
        for event, period in periods.items()
    )
