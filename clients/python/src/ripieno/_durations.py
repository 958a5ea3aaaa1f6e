"""Lengths of time, as users write them."""

import re
from datetime import timedelta

Duration = float | str | timedelta

_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse(what: str, value: Duration) -> timedelta:
    """Takes seconds, a `timedelta` or text. `what` names the value in an error."""
    if isinstance(value, timedelta):
        return value
    if isinstance(value, str):
        match = re.fullmatch(r"(\d+(?:\.\d+)?)(ms|s|m|h|d)", value)
        if not match:
            raise ValueError(f"{what} reads like 500ms, 30s or 2h, not {value!r}")
        value = float(match[1]) * _UNIT_S[match[2]]
    try:
        return timedelta(seconds=value)
    except (OverflowError, ValueError):
        raise ValueError(f"{what} is not a length of time: {value!r}") from None
