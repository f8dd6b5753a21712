"""Writes Caliper's .cali streams."""

import re

_NAME, _PROPERTIES = 8, 10
_STRING, _DOUBLE = 3, 5
_AS_VALUE, _HIDDEN, _NESTED = 1, 128, 256
_STACK = "source.function#callpath.address"


def cali(records, units=None, run=None):
    """A record is a path such as "main/solve", or "" for no region, and its values by attribute.

    Text is written in nodes, and numbers in the record itself. The value of `stack` is a path of calls.
    `run` has the global attributes.
    """
    stream = _Stream(units or {})
    for path, values in records:
        stream.record("ctx", path, values)
    stream.record("globals", "", {"cali.caliper.version": "2.12.0", **(run or {})})
    return "".join(f"{line}\n" for line in stream.lines)


def spot(by_path, ranks, *, statistics=("min", "max", "avg", "sum"), of="inclusive#sum#time.duration"):
    """From each region's times on the ranks that entered it."""
    records = []
    for path, times in by_path.items():
        mean = sum(times) / len(times)
        known = {"min": min(times), "max": max(times), "avg": mean, "sum": sum(times)}
        known["variance"] = sum(time**2 for time in times) / len(times) - mean**2
        values = {f"{name}#{of}": known[name] for name in statistics}
        hidden = {f"avg.sum#{of}": sum(times), f"avg.count#{of}": len(times)}
        records.append((path, {"spot.channel": "regionprofile", **values, **hidden}))
    return cali(records, {f"{name}#{of}": "sec" for name in statistics}, {"mpi.world.size": str(ranks)})


def top_down(**fractions):
    return {f"any#topdown.{name}": value for name, value in fractions.items()}


class _Stream:
    def __init__(self, units):
        self.lines, self._units, self._ids = [], units, {}

    def record(self, kind, path, values):
        values = dict(values)
        references = [self._chain("region", path), self._chain(_STACK, values.pop("stack", ""))]
        numbers = {}
        for name, value in values.items():
            if isinstance(value, str):
                references.append(self._node(self._attribute(name, _STRING, 0), value))
            else:
                hidden = _HIDDEN if name.startswith("avg.") else 0
                numbers[self._attribute(name, _DOUBLE, _AS_VALUE | hidden)] = value
        lists = {"ref": list(filter(None, references)), "attr": list(numbers), "data": list(numbers.values())}
        entries = ("=".join(map(str, [key, *items])) for key, items in lists.items() if items)
        self.lines.append(",".join([f"__rec={kind}", *entries]))

    def _chain(self, name, path):
        node = None
        for part in path.split("/") if path else []:
            node = self._node(self._attribute(name, _STRING, _NESTED * (name == "region")), part, node)
        return node

    def _attribute(self, name, parent, properties):
        if name in self._units:
            parent = self._node(self._attribute("attribute.unit", _STRING, 0), self._units[name], parent)
        return self._node(_NAME, name, self._node(_PROPERTIES, str(properties), parent))

    def _node(self, attribute, text, parent=None):
        key = attribute, text, parent
        if key not in self._ids:
            self._ids[key] = 12 + len(self._ids)
            escaped = re.sub(r"[\\,=]", r"\\\g<0>", text)
            above = "" if parent is None else f",parent={parent}"
            self.lines.append(f"__rec=node,id={self._ids[key]},attr={attribute},data={escaped}{above}")
        return self._ids[key]
