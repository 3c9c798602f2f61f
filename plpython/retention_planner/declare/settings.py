"""What each setting may be, and the one spelling in which it is stored."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable
from functools import partial

from ..base.errors import UNDEFINED_OBJECT, Refusal
from ..model.period import normal_period, parse_period

MAX_LENGTH = 1000

_BYTES = {"kb": "kB", "mb": "MB", "gb": "GB", "tb": "TB"}
_TIME = r"([01]?[0-9]|2[0-4]):([0-5][0-9])"


def _label(text: str, name: str) -> str:
    return text


def _short_period(text: str, name: str, *, longest: str) -> str:
    period = parse_period(text, name)
    if parse_period(longest, name).can_be_shorter_than(period):
        raise Refusal(
            f'{name} "{text}" is longer than {longest}',
            detail="The application's writers, and new holds, may have to wait that long.",
        )
    return str(period)


def _count(text: str, name: str) -> str:
    if int(text) < 1:
        raise Refusal(
            f"{name} must be at least 1",
            detail='Zero never means "no limit".',
            hint=f"For the default, pass reset => ARRAY['{name}'].",
        )
    return text


def _size(text: str, name: str) -> str:
    if text.lower() == "off":
        return "off"
    size = re.fullmatch(r"([1-9][0-9]{0,5}) ?([kmgt]b)", text.lower())
    if not size:
        raise Refusal(
            f'{name} "{text}" is not an amount of WAL',
            hint='Write a whole number and a unit, such as "256 MB" or "2 GB", or write "off".',
        )
    return f"{size[1]} {_BYTES[size[2]]}"


def _window(text: str, name: str) -> str:
    hint = 'Write "01:00-05:00", which is in UTC, or "22:00-04:00 Europe/Berlin".'
    window = re.fullmatch(rf"{_TIME} ?- ?{_TIME}(?: +(\S+))?", text)
    if not window:
        raise Refusal(f'{name} "{text}" is not a range of times', hint=hint)
    opens, closes = (f"{window[n]:0>2}:{window[n + 1]}" for n in (1, 3))
    if opens == closes or opens >= "24:00" or closes > "24:00":
        raise Refusal(f'{name} "{text}" is not a part of the day', hint=hint)
    return f"{opens}-{closes} {window[5] or 'UTC'}"


def _destination(text: str, name: str) -> str:
    if text.lower() in ("monthly", "server"):
        return text.lower()
    if not text.startswith("file:/"):
        raise Refusal(
            f'{name} "{text}" is not a destination',
            hint='Write "monthly", "server", or "file:" and an absolute path.',
        )
    return text


_READERS: dict[str, Callable[[str, str], str]] = {
    "policy_ref": _label,
    "actor": _label,
    "purge_interval": normal_period,
    "maintain_duration": normal_period,
    "lock_timeout": partial(_short_period, longest="1 hour"),
    "batch_target": partial(_short_period, longest="1 hour"),
    "max_rows_per_second": _count,
    "purge_window": _window,
    "max_replica_lag": _size,
    "ignored_replicas": _label,
    "max_archive_lag": _size,
    "system_log": _destination,
    "audit_keep": normal_period,
    "runs_kept": _count,
}


def read_settings(given: dict[str, str | int], reset: list[str | None]) -> dict[str, str | None]:
    """Return the new value of each setting that is named; None stands for its default."""
    for name in (*given, *reset):
        if name not in _READERS:
            nearest = difflib.get_close_matches(str(name)[:MAX_LENGTH], _READERS, n=1)
            raise Refusal(
                f'there is no setting "{name}"',
                hint=f'Did you mean "{nearest[0]}"?' if nearest else "See retention.settings.",
                sqlstate=UNDEFINED_OBJECT,
            )
        if name in given and name in reset:
            raise Refusal(f"{name} is both set and reset")
    values = {name: _read(name, str(value).strip()) for name, value in given.items()}
    return {**dict.fromkeys(map(str, reset)), **values}


def _read(name: str, text: str) -> str:
    if not text:
        raise Refusal(f"{name} is empty", hint=f"For the default, pass reset => ARRAY['{name}'].")
    if len(text) > MAX_LENGTH:
        raise Refusal(f"{name} is longer than {MAX_LENGTH} characters")
    return _READERS[name](text, name)


def shortens_period(new: str, old: str | None) -> bool:
    """Whether the period `new` may remove more than `old`, where None is for ever."""
    return old is None or parse_period(new, "period").can_be_shorter_than(
        parse_period(old, "period")
    )
