"""Applying a policy file, and printing one."""

from invoke.context import Context

from pg_retention import output
from pg_retention.errors import Failure
from pg_retention.fleet.running import PARALLEL, Fleet
from pg_retention.policy_file import archives, environment, reading, tenants, writing
from pg_retention.policy_file.calls import Request
from pg_retention.policy_file.env_file import EnvFile
from pg_retention.policy_file.stored import Stored
from pg_retention.server import Server, connect
from pg_retention.tasks.base import command, is_dry

COUNT_SECONDS = 5


@command(
    file="The TOML file.",
    confirm="Apply every change, in one transaction. No row is removed until a purge.",
    check="Change nothing, and exit with 1 if the database differs from the file.",
    drop_missing="Drop the declarations that the file lacks.",
    env_file="A .env file with periods. The real environment comes first.",
    env_prefix="How the variables' names begin. By default RETENTION_.",
    count_seconds=f"The time allowed for counting rows. By default {COUNT_SECONDS}; 0 skips it.",
)
def apply(
    context: Context,
    file: str,
    confirm: bool = False,
    check: bool = False,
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
    from pg_retention.policy_file import applying, showing

    if count_seconds < 0:
        raise Failure("--count-seconds must not be negative")
    if check and confirm:
        raise Failure("--check and --confirm cannot be used together")
    document = reading.load(file)
    if drop_missing and not document:
        raise Failure(f'"{file}" is empty, so --drop-missing would drop everything')
    # Once, since it may be a pipe.
    lines = None if env_file is None else EnvFile(env_file)
    confirmed = confirm and not is_dry(context)

    def work(server: Server, _: str) -> None:
        stored = Stored(server)
        declared = reading.declarations(document, stored.signatures)
        variables = environment.overlay(declared, lines, env_prefix)
        _warn_of_idle_variables(variables, env_file, env_prefix)
        declared = archives.taken_out(tenants.expanded(stored, declared))
        request = Request(declared, approval, drop_missing, variables.enabled)
        preview = applying.preview(stored, request, 0 if check else count_seconds)
        unapproved = [change.name for change in preview.changes if change.needs_approval]
        applied = confirmed and not unapproved
        if not json:
            showing.show(preview, variables)
        if applied:
            applying.commit(stored, request)
        if json:
            output.json_value(showing.as_json(preview, variables, applied))
        if confirmed and unapproved:
            raise Failure(
                f"nothing was applied, since an approval is needed for: {', '.join(unapproved)}",
                detail="Such a change may remove more than before.",
                hint="Add --approval with the reference of the decision."
                " A reference in the file approves only one change to its section.",
            )
        if check and (differences := len(preview.changes) + len(preview.missing)):
            raise Failure(
                f'the database differs from "{file}" in {output.count(differences, "way")}'
            )
        if not json:
            output.say(showing.verdict(preview, applied))

    Fleet(dsn, all_databases, parallel).run(work, json)


def _warn_of_idle_variables(
    variables: environment.Environment, env_file: str | None, prefix: str
) -> None:
    for name, hint in variables.unmatched.items():
        output.warn(f"{name} matches no policy or setting", hint=hint)
    if env_file is not None and not variables.used:
        output.warn(f'"{env_file}" sets nothing', hint=f"Is {prefix} the right --env-prefix?")


@command(toml="Print all that is declared as a file for `apply`.")
def policies(
    context: Context, toml: bool = False, dsn: str | None = None, json: bool = False
) -> None:
    """List the policies, or print them as a policy file."""
    if toml and json:
        raise Failure("--toml and --json cannot be used together")
    with connect(dsn) as server:
        if toml:
            with server.snapshot():
                stored = Stored(server)
                declared = tenants.folded(stored, archives.put_back(stored.declarations()))
            print(writing.as_toml(declared), end="", flush=True)
            return
        rows = server.rows("SELECT * FROM retention.policies ORDER BY name")
    if not json:
        rows = [row | {"arguments": output.pairs(row["arguments"])} for row in rows]
    output.show(rows, json, empty="No policies.", columns="name type target arguments")
