"""Results as JSON."""

import msgspec

from whystall.escaping import printable_json


def render(result: object) -> bytes:
    return printable_json(msgspec.json.format(msgspec.json.encode(result), indent=2)) + b"\n"
