"""Durations: seconds, or text such as `500ms`, `5s` and `1h30m`."""

import re
from datetime import timedelta

from branchworker.events.errors import InvalidInput

Duration = float | str | timedelta

_LONGEST = 366 * 86400
_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_PART = re.compile(rf"({_NUMBER})\s*(ms|sec|min|s|m|h|d)\s*")


def seconds(value: Duration, what: str = "duration") -> float:
    amount = _amount(value)
    if amount is None or not 0 <= amount <= _LONGEST:
        raise InvalidInput(
            f"{what} {value!r} is not a duration from 0 to a year; write it like 500ms, 5s or 2m"
        )
    return float(amount)


def _amount(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if not isinstance(value, str) or not (text := value.strip().lower()) or len(text) > 64:
        return None
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if _PART.sub("", text):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))


def spoken(duration: float) -> str:
    for unit in ("d", "h", "min"):
        if duration >= 2 * _UNITS[unit]:
            return f"{duration / _UNITS[unit]:.0f} {unit}"
    return f"{round(max(duration, 0), 1):g} s"
