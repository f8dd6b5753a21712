"""A profile has no magic number, and writers put its fields in any order. So its first fields are checked."""

import re

_FIELDS_CHECKED = 16
_NUMBER = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_KEY_AND_NUMBER = re.compile(rb"(.)(%s)" % _NUMBER, re.DOTALL)
# A key is eight times a field's number, plus 2 if a length follows.
_NUMBER_KEYS = {8 * field for field in (7, 8, 9, 10, 12, 13, 14, 15)}
_STRING_KEY, _COMMENTS_KEY = 8 * 6 + 2, 8 * 13 + 2
_VALUE_TYPE = re.compile(rb"([\x08\x10]%s){0,2}\Z" % _NUMBER)
_WITH_AN_ID = re.compile(rb"[\x08\x10\x18\x22]")
_MESSAGES = {
    8 * 1 + 2: _VALUE_TYPE,
    8 * 2 + 2: re.compile(rb"[\x08\x0a\x10\x12\x1a]"),
    8 * 3 + 2: _WITH_AN_ID,
    8 * 4 + 2: _WITH_AN_ID,
    8 * 5 + 2: _WITH_AN_ID,
    8 * 11 + 2: _VALUE_TYPE,
}


def starts_like_a_profile(head: bytes) -> bool:
    """Text can pass for numbers and strings. It cannot for a message, or for the empty first string."""
    at, has_strings, is_binary = 0, False, False
    for _ in range(_FIELDS_CHECKED):
        if not (found := _KEY_AND_NUMBER.match(head, at)):
            break
        key, at = found[1][0], found.end()
        if key in _NUMBER_KEYS:
            continue
        length = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(found[2]))
        if at + length > len(head):
            break
        if key == _STRING_KEY and (has_strings or not length):
            has_strings = is_binary = True
        elif key in _MESSAGES and _MESSAGES[key].match(head, at, at + length):
            is_binary = is_binary or length > 0
        elif key != _COMMENTS_KEY:
            return False
        at += length
    return is_binary
