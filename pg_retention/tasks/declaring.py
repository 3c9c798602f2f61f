"""Applying a policy file, and printing one."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

from invoke.context import Context

from pg_retention import output
from pg_retention.errors import Failure
from pg_retention.fleet.running import PARALLEL, Fleet
from pg_retention.policy_file import declarations, environment, reading, writing
from pg_retention.policy_file.calls import Request
from pg_retention.server import Server, connect
from pg_retention.tasks.base import command, is_dry

if TYPE_CHECKING:
    from pg_retention.policy_file.applying import Change, Preview

COUNT_SECONDS = 5
# What is told of a new declaration; the rest is in the file.
_GIST = {
    "type": "{}",
    "action": "{}",
    "keep": "keep {}",
    "keep_newest": "keep newest {}",
    "keep_as_long_as": "as long as {}",
    "expires_at": "at {}",
}


@command(
    file="The TOML file.",
    confirm="Apply every change, in one transaction. No row is removed until a purge.",
    drop_missing="Drop the policies, subjects and links that the file lacks.",
    env_file="A .env file with periods. The real environment comes first.",
    env_prefix="How the variables' names begin. By default RETENTION_.",
    count_seconds=f"The time allowed for counting rows. By default {COUNT_SECONDS}; 0 skips it.",
)
def apply(
    context: Context,
    file: str,
    confirm: bool = False,
    approval: str | None = None,
    drop_missing: bool = False,
    env_file: str | None = None,
    env_prefix: str = "RETENTION_",
    count_seconds: int = COUNT_SECONDS,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
) -> None:
    """Show what a policy file would change; with --confirm, apply it."""
    from pg_retention.policy_file import applying

    if count_seconds < 0:
        raise Failure("--count-seconds must not be negative")
    document = reading.load(file)
    if drop_missing and not document:
        raise Failure(f'"{file}" is empty, so --drop-missing would drop everything')

    def work(server: Server, _: str) -> None:
        declared = reading.declarations(document, declarations.signatures(server))
        variables = environment.overlay(declared, env_file, env_prefix)
        for name, hint in variables.unmatched.items():
            output.warn(f"{name} matches no policy or setting", hint=hint)
        if env_file is not None and not variables.used:
            output.warn(
                f'"{env_file}" sets nothing', hint=f"Is {env_prefix} the right --env-prefix?"
            )
        request = Request(declared, approval, drop_missing, variables.enabled)
        preview = applying.preview(server, request, count_seconds)
        unapproved = [change.name for change in preview.changes if change.needs_approval]
        confirmed = confirm and not is_dry(context)
        if not json:
            _show(preview, variables)
        if confirmed and not unapproved:
            applying.commit(server, request)
        applied = confirmed and not unapproved
        if json:
            output.json_value(
                {
                    "applied": applied,
                    "changes": [asdict(change) for change in preview.changes],
                    "missing": [{"object": kind, "name": name} for kind, name in preview.missing],
                    "variables": variables.used,
                    "unmatched_variables": [*variables.unmatched],
                }
            )
        if confirmed and unapproved:
            raise Failure(
                f"nothing was applied, since an approval is needed for: {', '.join(unapproved)}",
                detail="Such a change may remove more than before.",
                hint="Add --approval with the reference of the decision.",
            )
        if not json:
            output.say(_verdict(preview, applied))

    Fleet(dsn, all_databases, parallel).run(work, json)


def _show(preview: Preview, variables: environment.Environment) -> None:
    for name, effect in variables.used.items():
        output.say(f"From {name}: {effect}.")
    for change in preview.changes:
        if change.object != "policy":
            heading = f"{change.change.capitalize()} {change.object} {change.name}"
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
    elif old and new:
        details = [
            f"{key}: {_spelled(old.get(key))} -> {_spelled(new.get(key))}"
            for key in new | old
            if old.get(key) != new.get(key)
        ] or ["bound to its table again"]
    else:
        details = [
            form.format(_spelled(new[key])) for key, form in _GIST.items() if key in (new or ())
        ]
    return "; ".join(details + ["needs approval"] * change.needs_approval)


def _spelled(value: object) -> str:
    return "(none)" if value is None else output.cell("", value)


def _verdict(preview: Preview, applied: bool) -> str:
    made = output.count(sum(c.change != "affected" for c in preview.changes), "change")
    if not preview.changes:
        return "Nothing to change."
    if applied:
        return f"Applied {made}. No row is removed until the next purge."
    needs = " --approval REFERENCE" * any(change.needs_approval for change in preview.changes)
    return f"Nothing was changed. To apply {made}, add --confirm{needs}."


@command(toml="Print the settings, subjects, links and policies as a file for `apply`.")
def policies(
    context: Context, toml: bool = False, dsn: str | None = None, json: bool = False
) -> None:
    """List the policies, or print them as a policy file."""
    if toml and json:
        raise Failure("--toml and --json cannot be used together")
    with connect(dsn) as server:
        if toml:
            print(writing.as_toml(declarations.current(server)), end="", flush=True)
            return
        rows = server.rows("SELECT * FROM retention.policies ORDER BY name")
    if not json:
        rows = [row | {"arguments": output.pairs(row["arguments"])} for row in rows]
    output.show(rows, json, empty="No policies.", columns="name type target arguments")
