"""One key for the several names that a CPU event has, from events.toml."""

import re
from functools import cache, lru_cache
from importlib.resources import files

from whystall.hardware import decode
from whystall.profile.events import parse_event


# Room for all the events that a run may have, since each CPU that is tried goes through them.
@lru_cache(maxsize=1 << 14)
def event_key(event: str) -> str:
    """The same for all the names of an event."""
    key = re.sub("[.-]", "_", parse_event(event).name)
    return _synonyms().get(key, key)


@cache
def _synonyms() -> dict[str, str]:
    listed = decode(files(__package__) / "events.toml", dict[str, list[str]])["synonyms"]
    return {key: keys[0] for keys in (re.sub("[.-]", "_", names).split() for names in listed) for key in keys}
