"""Durations in Go's syntax, such as `1h30m` and `250ms`, held as whole nanoseconds."""

import re
from decimal import Decimal

SECOND = 10**9
_LONGEST = 2**63 - 1
_UNITS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": SECOND,
    "m": 60 * SECOND,
    "h": 3600 * SECOND,
}
_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})")
_WHOLE = re.compile(rf"[-+]?(?:0|(?:{_PART.pattern})+)")


def nanoseconds(text: str) -> int:
    """Raises ValueError, with a message for the user, if the text is no duration."""
    if len(text) > 64 or not _WHOLE.fullmatch(text):
        raise ValueError(f"{text[:64]!r} is not a duration; give a unit, as in 30s, 250ms or 1h30m")
    total = sum(int(Decimal(number) * _UNITS[unit]) for number, unit in _PART.findall(text))
    if total > _LONGEST:
        raise ValueError(f"{text!r} is longer than the longest duration, about 292 years")
    return -total if text.startswith("-") else total


def seconds(text: str) -> float:
    return nanoseconds(text) / SECOND
