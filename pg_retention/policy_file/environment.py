"""Periods from the deployment's environment, laid over those of the policy file."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from pg_retention.errors import Failure, suggestion
from pg_retention.policy_file.env_file import EnvFile
from pg_retention.policy_file.patterns import PLACEHOLDER
from pg_retention.policy_file.sections import POLICY, SETTINGS, Declarations
from pg_retention.server import Row

_UNITS = ("MINUTES", "HOURS", "DAYS", "WEEKS", "MONTHS", "YEARS")
_TRUTH = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


@dataclass
class Environment:
    """What the variables did. `used` says, for each, what it set."""

    used: dict[str, str] = field(default_factory=dict)
    # Each variable that has the prefix and matches nothing, with a hint.
    unmatched: dict[str, str] = field(default_factory=dict)
    enabled: bool | None = None


@dataclass(frozen=True)
class _Slot:
    """What a variable can set: a policy's period or count, or with no policy the interval."""

    policy: str | None
    unit: str | None


def overlay(declared: Declarations, env_file: EnvFile | None, prefix: str) -> Environment:
    """Put the variables' values into `declared`. The process's own come before the file's."""
    if not prefix.strip("_ "):
        raise Failure("--env-prefix is empty", hint="Give one such as RETENTION_.")
    prefix = prefix.upper().removesuffix("_") + "_"
    switch = f"{prefix}ENABLED"
    (settings,) = declared.setdefault(SETTINGS.key, [{}])
    policies = {keys["name"]: keys for keys in declared.get(POLICY.key, ())}
    slots: dict[str, list[_Slot]] = {}
    for name, slot in _slots(policies, prefix):
        if slot not in slots.setdefault(name, []):
            slots[name].append(slot)
    from_file = env_file.variables(prefix, [*slots, switch]) if env_file else {}

    found, set_by = Environment(), dict[tuple[str | None, str], str]()
    for source in (dict(os.environ), from_file):
        settled = set(set_by)
        for written, text in sorted(source.items()):
            name, text = written.upper(), text.strip()
            if name == switch and found.enabled is None:
                found.enabled = _truth(written, text)
                found.used[written] = "the switch is on" if found.enabled else "purging is paused"
            elif name not in slots and name != switch and name.startswith(prefix):
                found.unmatched[written] = suggestion(name, [*slots, switch])
            if name.startswith(prefix) and len(slots.get(name, ())) > 1:
                meanings = " and ".join(slot.policy or "the interval" for slot in slots[name])
                raise Failure(
                    f"{written} is ambiguous: it fits {meanings}",
                    hint='Give each policy a variable of its own with the key "env".',
                )
            for slot in slots.get(name, ()):
                keys = settings if slot.policy is None else policies[slot.policy]
                key, value = _setting(written, text, slot, keys)
                if (slot.policy, key) in settled:
                    continue
                if (rival := set_by.setdefault((slot.policy, key), written)) != written:
                    raise Failure(f"{rival} and {written} both set {key}", hint="Remove one.")
                _put(keys, key, value)
                found.used[written] = f"{key} of {slot.policy or 'the scheduler'} is {value}"
    return found


def _slots(policies: dict[str, Row], prefix: str) -> Iterator[tuple[str, _Slot]]:
    for unit in _UNITS:
        yield f"{prefix}INTERVAL_{unit}", _Slot(None, unit)
    for policy, keys in policies.items():
        if own := keys.pop("env", None):
            ending = own.upper().rpartition("_")[2]
            yield own.upper(), _Slot(policy, ending if ending in _UNITS else None)
        stem = re.sub(r"\W", "_", _without_tenant(policy).upper())
        yield f"{prefix}{stem}_KEEP", _Slot(policy, None)
        for unit in _UNITS:
            yield f"{prefix}{stem}_{unit}", _Slot(policy, unit)


def _without_tenant(name: str) -> str:
    """One variable serves all the tenants of a pattern, such as "{schema}_jobs"."""
    pieces = [piece.strip("_-.: /") for piece in name.split(PLACEHOLDER)]
    return "_".join(filter(None, pieces)) if PLACEHOLDER in name else name


def _setting(variable: str, text: str, slot: _Slot, keys: Row) -> tuple[str, str]:
    """Return the key that the variable sets, and its value."""
    if not text:
        raise Failure(f"{variable} is empty", hint="Give it a value, or unset it.")
    is_number = re.fullmatch(r"[0-9]+", text)
    if slot.unit is None:
        return "keep_newest" if is_number and "keep_newest" in keys else "keep", text
    if not is_number:
        raise Failure(
            f'{variable} is "{text}", which is no whole number of {slot.unit.lower()}',
            hint="Write digits only.",
        )
    return "purge_interval" if slot.policy is None else "keep", f"{text} {slot.unit.lower()}"


def _put(keys: Row, key: str, value: str) -> None:
    keys[key] = value
    if key == "keep":
        keys.pop("keep_as_long_as", None)
    # The file's approval was given for the file's value.
    keys.pop("approval", None)


def _truth(variable: str, text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise Failure(f'{variable} is "{text}", which is neither true nor false')
    return _TRUTH[text.lower()]
