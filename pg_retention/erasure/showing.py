"""Printing erasure plans and requests."""

from collections import Counter

from pg_retention import output
from pg_retention.erasure.replay import Replay
from pg_retention.server import Row

# Of a long list of requests, those that are done say nothing that their count does not.
_MOST_LISTED = 20


def show_plan(rows: list[Row], subjects: str) -> None:
    rows = [row for row in rows if row["affected"] or row["held"] or row["protected"]]
    if not rows:
        output.say(f"No table has rows of {subjects}.")
        return
    output.table(
        [row | {name: row[name] or None for name in ("held", "protected")} for row in rows],
        "target action affected held protected note",
    )
    output.say()
    affected = output.count(sum(row["affected"] or 0 for row in rows), "row")
    staying = sum((row["held"] or 0) + (row["protected"] or 0) for row in rows)
    rest = f", and leave {staying:,}" if staying else ""
    output.say(f"Erasing {subjects} would remove or change {affected}{rest}.")


def show_requests(rows: list[Row], as_json: bool, empty: str) -> None:
    output.show(
        rows if as_json else map(_for_table, rows),
        as_json,
        empty=empty,
        columns="request_id kind subject_id state late reason actor starts_at due_at finished_at"
        " problem",
        spare="actor starts_at reason finished_at",
    )


def _for_table(request: Row) -> Row:
    has_grace = request["starts_at"] > request["requested_at"]
    return request | {
        "late": request["is_late"] or None,
        "starts_at": request["starts_at"] if has_grace else None,
    }


def show_states(requests: list[Row]) -> None:
    """Say where the requests of one command stand."""
    unfinished = [request for request in requests if request["state"] != "done"]
    if listed := (requests if len(requests) <= _MOST_LISTED else unfinished[:_MOST_LISTED]):
        columns = "request_id kind subject_id state late starts_at due_at problem"
        output.table(list(map(_for_table, listed)), columns, spare="kind due_at")
        output.say()
    states = Counter(request["state"] for request in requests)
    counts = ", ".join(f"{number:,} {state}" for state, number in states.items())
    output.say(f"{output.count(len(requests), 'request')}: {counts}.")
    if states["blocked"]:
        output.say("What a hold or a minimum keeps is erased by the scheduler once it is free.")
    if len(unfinished) > _MOST_LISTED:
        output.say('"pg-retention erasures" lists all that are open.')


def show_replay(work: Replay, applied: bool) -> None:
    of_holds, of_requests = (
        "kind subject_id target reason placed_by",
        "kind subject_id reason actor",
    )
    for rows, columns, heading in (
        (work.holds, of_holds, "Holds placed since the backup"),
        (work.cancellations, of_requests, "Requests cancelled since the backup"),
        (work.requests, of_requests, "Requests made since the backup"),
        (work.passed_over, of_requests, "Requests passed over, since the subject has no rows here"),
        (work.unmatched, of_requests, "Requests whose digest cannot be matched here"),
        (work.released_holds, of_holds, "Holds that the file lacks, which stay until released"),
    ):
        if rows:
            output.say()
            output.say(f"{heading}: {len(rows):,}")
            output.table(rows[:_MOST_LISTED], columns)
            if len(rows) > _MOST_LISTED:
                output.say("(--json lists them all)")
    output.say()
    if not (work.holds or work.cancellations or work.requests):
        output.say("There is nothing to replay.")
    elif applied:
        output.say('Replayed. Now run "pg-retention resume", then "erase --pending --confirm".')
    else:
        output.say("Nothing was changed. To replay these, add --confirm.")
