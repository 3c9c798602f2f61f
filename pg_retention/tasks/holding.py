"""Placing, releasing and listing holds."""

from invoke.context import Context

from pg_retention import output
from pg_retention.errors import Failure
from pg_retention.fleet.running import PARALLEL, Fleet
from pg_retention.server import Server, connect
from pg_retention.tasks.base import command

_REASON = "Why, such as a case number. Required."
_ACTOR = "Who decided it. Required."
_CATEGORY = "legal (the default), security, audit, support or other."


@command(
    changes=True,
    kind="The kind of subject, as given to set_subject, such as user.",
    subject_id="The subject's id. One that begins with a dash is written --subject-id=-abc.",
    category=_CATEGORY,
    reason=_REASON,
    actor=_ACTOR,
)
def hold(
    context: Context,
    kind: str,
    subject_id: str,
    reason: str | None = None,
    actor: str | None = None,
    category: str | None = None,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
) -> None:
    """Keep every row of one subject until released."""
    signed = _signed(reason, actor)

    def work(server: Server, _: str) -> None:
        hold_id = server.result("place_hold", kind, subject_id, category=category, **signed)
        _report(server, hold_id, json, f"Placed hold {hold_id} on {kind} {subject_id}.")

    Fleet(dsn, all_databases, parallel).run(work, json, must_reach_all="the hold")


@command(changes=True, target="The table.", category=_CATEGORY, reason=_REASON, actor=_ACTOR)
def hold_table(
    context: Context,
    target: str,
    reason: str | None = None,
    actor: str | None = None,
    category: str | None = None,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
) -> None:
    """Keep every row of one table until released."""
    signed = _signed(reason, actor)

    def work(server: Server, _: str) -> None:
        hold_id = server.result("place_table_hold", target, category=category, **signed)
        _report(server, hold_id, json, f"Placed hold {hold_id} on the table {target}.")

    Fleet(dsn, all_databases, parallel).run(work, json, must_reach_all="the hold")


@command(
    changes=True, hold_id="The hold's number, as `holds` lists it.", reason=_REASON, actor=_ACTOR
)
def release(
    context: Context,
    hold_id: str,
    reason: str | None = None,
    actor: str | None = None,
    dsn: str | None = None,
    json: bool = False,
) -> None:
    """End a hold, so that its rows can expire again."""
    signed = _signed(reason, actor)
    with connect(dsn) as server:
        server.result("release_hold", hold_id, **signed)
        _report(server, hold_id, json, f"Released hold {hold_id}.")


@command(
    all="List released holds too.",
    coverage="Count the rows that the hold of this number covers, table by table.",
)
def holds(
    context: Context,
    all: bool = False,
    coverage: str | None = None,
    dsn: list[str] | None = None,
    all_databases: bool = False,
    parallel: int = PARALLEL,
    json: bool = False,
) -> None:
    """List the active holds."""

    def work(server: Server, _: str) -> None:
        if coverage is not None:
            output.show(server.select("hold_coverage", coverage), json, empty="It covers no table.")
            return
        rows = server.rows(
            "SELECT * FROM retention.holds WHERE %s OR released_at IS NULL ORDER BY hold_id", all
        )
        output.show(
            rows,
            json,
            empty="No holds." if all else "No active holds.",
            columns="hold_id kind subject_id target category reason placed_by placed_at"
            " released_by released_at release_reason",
            spare="category placed_at release_reason",
        )

    Fleet(dsn, all_databases, parallel).run(work, json)


def _signed(reason: str | None, actor: str | None) -> dict[str, str]:
    if not reason or not actor:
        raise Failure(
            "--reason and --actor are both required",
            detail="A hold records who placed and released it, and why.",
        )
    return {"reason": reason, "actor": actor}


def _report(server: Server, hold_id: object, as_json: bool, sentence: str) -> None:
    with server.uncancelled():
        (row,) = server.rows("SELECT * FROM retention.holds WHERE hold_id = %s", hold_id)
    output.done(row, as_json, sentence)
