"""Erasing subjects, and looking after the requests."""

from dataclasses import asdict

from invoke.context import Context

from pg_retention import output
from pg_retention.erasure import saved, showing
from pg_retention.erasure.id_list import IdList
from pg_retention.erasure.replay import replay as replay_saved
from pg_retention.erasure.subjects import Subjects
from pg_retention.errors import Failure
from pg_retention.fleet.running import PARALLEL, Fleet
from pg_retention.server import Server
from pg_retention.tasks.base import command, is_dry, require_one_mode
from pg_retention.tasks.confirming_erasure import Erasure
from pg_retention.tasks.periods import seconds_in


@command(
    comes_last=True,
    bare=("kind", "subject_id"),
    kind="The kind of subject, such as user. It may be given as the first bare word.",
    subject_id="A subject's id. May be repeated, or given as bare words after the kind.",
    from_="A file with one id on each line, or - for standard input.",
    column="The column of that file that has the ids, by its name in the first line.",
    header="The first line of that file is a header.",
    no_header="The first line of that file is an id.",
    pending="Carry out the stored requests whose grace has passed, and make no new one.",
    dry_run="Show the plan, and change nothing.",
    confirm="Store the requests and carry them out. This cannot be undone.",
    reason="Why, such as the number of the ticket. Required with --confirm.",
    actor="Who is acting, for the request and the audit. Required with --confirm.",
    grace="Only store the requests. The scheduler carries them out after this long.",
    due="When a request that is not done becomes late. By default '30 days'.",
    batch_size="The most rows to a batch. By default, batches are sized by time.",
    max_duration="Stop after this long, such as '10 minutes'.",
)
def erase(
    context: Context,
    kind: str | None = None,
    subject_id: list[str] | None = None,
    from_: str | None = None,
    column: str | None = None,
    header: bool = False,
    no_header: bool = False,
    pending: bool = False,
    dry_run: bool = False,
    confirm: bool = False,
    yes: bool = False,
    reason: str | None = None,
    actor: str | None = None,
    policy_ref: str | None = None,
    grace: str | None = None,
    due: str | None = None,
    batch_size: str | None = None,
    max_duration: str | None = None,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
) -> None:
    """Erase subjects on request. Needs --dry-run or --confirm."""
    require_one_mode(
        "erase", dry_run, confirm, hint="--dry-run shows what would go; --confirm erases it."
    )
    if from_ is None and (column is not None or header or no_header):
        raise Failure("--column, --header and --no-header need --from")
    if no_header and (header or column is not None):
        raise Failure("--no-header cannot be used with --header or --column")
    if pending:
        if subject_id or any(given is not None for given in (kind, from_, reason, grace, due)):
            raise Failure("--pending makes no request, so it takes no subject, reason or period")
        subjects = None
    elif kind is None or not (subject_id or from_ is not None):
        raise Failure("erase needs KIND, and an ID or --from", hint='Write "erase user 42".')
    elif confirm and not (reason and actor):
        raise Failure(
            "--reason and --actor are both required",
            detail="A request records who made it, and why.",
        )
    else:
        has_header = header if header or no_header else None
        listed = None if from_ is None else IdList(from_, column, has_header)
        subjects = Subjects(kind, subject_id or [], listed)
    erasure = Erasure(
        subjects,
        {"reason": reason, "actor": actor, "grace": grace, "due": due},
        {"actor": actor, "policy_ref": policy_ref, "batch_size": batch_size},
        None if max_duration is None else seconds_in(max_duration, "--max-duration"),
        yes=yes,
        as_json=json,
    )
    fleet = Fleet(dsn, all_databases, parallel)
    if dry_run or is_dry(context):
        fleet.run(erasure.rehearse, json)
    else:
        erasure.everywhere(fleet)


@command(
    comes_last=True,
    all="List the requests that are done or cancelled too.",
    cancel="End the request of this number. Needs --reason and --actor.",
    reason="Why it is cancelled.",
    actor="Who decided that.",
    save="Write the requests and the active holds to this file, to be kept beside the backups.",
    replay="On a restored database, show what it lacks of a file from --save.",
    confirm="With --replay, store those requests and holds.",
)
def erasures(
    context: Context,
    all: bool = False,
    cancel: str | None = None,
    reason: str | None = None,
    actor: str | None = None,
    save: str | None = None,
    replay: str | None = None,
    confirm: bool = False,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
) -> None:
    """List the open erasure requests, cancel one, or save and replay them."""
    actions = [given for given in (cancel, save, replay) if given is not None]
    fleet = Fleet(dsn, all_databases, parallel)
    if len(actions) + all > 1:
        raise Failure("only one of --all, --cancel, --save and --replay can be used")
    if actions and not fleet.is_single:
        raise Failure("--cancel, --save and --replay belong to one database")
    if confirm and replay is None:
        raise Failure("--confirm needs --replay", hint='"erase --pending" carries requests out.')
    if (cancel is not None) != bool(reason and actor):
        raise Failure("--cancel, --reason and --actor go together")
    if is_dry(context) and (cancel is not None or save is not None):
        output.remark("--dry: erasures was not run, and nothing was changed.")
        return

    def work(server: Server, _: str) -> None:
        if cancel is not None:
            server.result("cancel_erasure", cancel, reason=reason, actor=actor)
            (row,) = server.rows("SELECT * FROM retention.erasures WHERE request_id = %s", cancel)
            output.done(row, json, f"Cancelled request {cancel}. What it erased stays erased.")
        elif save is not None:
            _save(server, save, json)
        elif replay is not None:
            _replay(server, replay, confirm and not is_dry(context), json)
        else:
            rows = server.rows(
                "SELECT * FROM retention.erasures WHERE %s OR finished_at IS NULL"
                " ORDER BY request_id",
                all,
            )
            showing.show_requests(rows, json, "No requests." if all else "No open requests.")

    fleet.run(work, json)


def _save(server: Server, path: str, as_json: bool) -> None:
    written = saved.save(server, path)
    requests, holds = len(written.requests), len(written.holds)
    both = f"{output.count(requests, 'request')} and {output.count(holds, 'active hold')}"
    output.done({"requests": requests, "holds": holds}, as_json, f"Saved {both} to {path}.")


def _replay(server: Server, path: str, confirmed: bool, as_json: bool) -> None:
    file = saved.read(path)
    work = replay_saved(server, file, confirmed)
    if as_json:
        output.json_value({"applied": confirmed} | asdict(work))
    else:
        output.say(f'The file was saved from "{file.database}" at {file.saved_at}.')
        showing.show_replay(work, confirmed)
    if work.unmatched:
        raise Failure(
            f"{output.count(len(work.unmatched), 'request')} cannot be replayed",
            detail="They have only a digest, and the backup is older than the key of the digests.",
            hint='Find the ids by the requests\' reasons, and repeat them with "erase".',
        )
