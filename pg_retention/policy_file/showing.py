"""Printing what applying a file changes."""

from dataclasses import asdict

from pg_retention import output
from pg_retention.policy_file.applying import Change, Preview
from pg_retention.policy_file.environment import Environment
from pg_retention.server import Row

# What is told of a new declaration; the rest is in the file.
_GIST = {
    "type": "{}",
    "action": "{}",
    "schema": "in schema {}",
    "keep": "keep {}",
    "keep_newest": "keep newest {}",
    "keep_as_long_as": "as long as {}",
    "expires_at": "at {}",
    "recursive": "recursive: {}",
    "holds": "passes holds on: {}",
    "cron": "{}",
    "run_as": "as {}",
}


def as_json(preview: Preview, variables: Environment, applied: bool) -> Row:
    return {
        "applied": applied,
        "changes": [asdict(change) for change in preview.changes],
        "missing": [{"object": kind, "name": name} for kind, name in preview.missing],
        "variables": variables.used,
        "unmatched_variables": [*variables.unmatched],
    }


def show(preview: Preview, variables: Environment) -> None:
    for name, effect in variables.used.items():
        output.say(f"From {name}: {effect}.")
    for change in preview.changes:
        if change.object != "policy":
            what = change.object.replace("_", " ")
            heading = f"{change.change.capitalize()} {what} {change.name}".strip()
            output.say(": ".join(filter(None, (heading, _details(change)))))
    rows = [
        {
            "change": change.change,
            "policy": change.name,
            "details": _details(change),
            "expired_now": change.expired_before,
            "expired_then": change.expired_after,
        }
        for change in preview.changes
        if change.object == "policy"
    ]
    if rows:
        output.table(rows)
    for kind, name in preview.missing:
        output.say(f"Not in the file, and kept (--drop-missing drops it): {kind} {name}")
    if preview.changes or preview.missing:
        output.say()


def _details(change: Change) -> str:
    old, new = change.before, change.after
    if change.object == "setting":
        details = [f"{_spelled(old)} -> {_spelled(new)}"]
    elif change.object == "pattern":
        details = _tenant_changes(*({*(side or {}).get("schemas", ())} for side in (old, new)))
    elif old and new:
        details = [
            f"{key}: {_spelled(old.get(key))} -> {_spelled(new.get(key))}"
            for key in new | old
            if old.get(key) != new.get(key)
        ]
        details += [reason for reason in change.reasons or () if reason.endswith("been replaced")]
        anew = "its job is made anew" if change.object == "schedule" else "bound to its table again"
        details = details or [anew]
    else:
        details = [
            form.format(_spelled(new[key])) for key, form in _GIST.items() if key in (new or ())
        ]
    return "; ".join(details + ["needs approval"] * change.needs_approval)


def _tenant_changes(old: set[str], new: set[str]) -> list[str]:
    return [
        f"{words} {', '.join(sorted(schemas))}"
        for words, schemas in (("now for", new - old), ("no longer for", old - new))
        if schemas
    ]


def _spelled(value: object) -> str:
    return "(none)" if value is None else output.cell("", value)


def verdict(preview: Preview, applied: bool) -> str:
    made = output.count(sum(c.change != "affected" for c in preview.changes), "change")
    if not preview.changes:
        return "Nothing to change."
    if applied:
        return f"Applied {made}. No row is removed until the next purge."
    needs = " --approval REFERENCE" * any(change.needs_approval for change in preview.changes)
    return f"Nothing was changed. To apply {made}, add --confirm{needs}."
