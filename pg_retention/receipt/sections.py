"""What retention.receipt() returns, in words for someone who does not know the database."""

from datetime import datetime
from typing import NamedTuple

from pg_retention.server import Row

_ACTIONS = {
    "delete": "deleted",
    "cascade": "deleted with the rows that they belonged to",
    "drop_partition": "deleted",
    "clear": "fields erased",
    "set_null": "reference removed",
    "restore": "restored from an archive",
    "offload": "moved from an archive to a file",
}
_REASONS = {
    "hold": "on hold",
    "minimum": "within a minimum period",
    "rule": "kept by rule",
    "not_requested": "no erasure was requested",
    "pending": "still to be erased",
    "no_rule": "no erasure rule covers them yet",
    "cleared": "kept with their fields erased",
    "needed": "tied to other rows that stay",
}
_STATES = {
    "waiting": "The erasure has been requested, and is not finished yet.",
    "blocked": "A hold or a minimum period keeps some rows. They are erased once it ends.",
    "incomplete": "The erasure is not complete.",
    "done": "The erasure is complete.",
    "cancelled": "The erasure request was cancelled.",
}


class Section(NamedTuple):
    title: str
    rows: list[Row]
    empty: str


def title(receipt: Row) -> str:
    return f"Receipt for {receipt['kind']} {receipt['subject_id']}"


def origin(receipt: Row) -> str:
    return f"From database {receipt['database']}, as of {_time(receipt['made_at'])}. Times are UTC."


def verdict(receipt: Row) -> str:
    if not receipt["requests"]:
        return "No erasure has been requested."
    state = receipt["requests"][-1]["state"]
    lines = (line for table in receipt["tables"] for line in table["stays"])
    if state == "done" and any(line["why"] not in ("rule", "cleared", "needed") for line in lines):
        return "The erasure was completed, but there are rows again."
    if state == "done" and receipt.get("files"):
        return "The erasure is complete in the database. It does not reach the files listed below."
    return _STATES[state]


def sections(receipt: Row, *, is_for_subject: bool) -> list[Section]:
    """A hold's reason and a file's address are for staff, and not on a page for the subject."""
    tables = receipt["tables"]
    went = [_change(t["target"], line) for t in tables for line in t["went"] + t["restored"]]
    stays = [_stay(t["target"], line) for t in tables for line in t["stays"]]
    holds = [_hold(hold, is_for_subject) for hold in receipt["holds"]]
    files = [_file(file, is_for_subject) for file in receipt.get("files", ())]
    return [
        Section("Requests", [_request(request) for request in receipt["requests"]], "None."),
        Section("What went", went, "The audit lists no rows."),
        Section("What stays", stays, "No rows were found."),
        *([Section("Files outside the database", files, "")] if files else []),
        Section("Holds", holds, "None."),
    ]


def _request(request: Row) -> Row:
    times = {name: _time(request[name]) for name in ("requested_at", "due_at", "finished_at")}
    return {"reference": request["reason"], "state": request["state"], **times}


def _change(target: str, line: Row) -> Row:
    is_erasure = line["policy"].startswith("erase ") and ": " in line["policy"]
    under = "an erasure" if is_erasure else f"policy {line['policy']}"
    what = _ACTIONS.get(line["action"], line["action"])
    if line["archived"]:
        is_edit = line["action"] in ("clear", "set_null")
        what = f"{what}, with a copy in an archive" if is_edit else "moved to an archive"
    return {
        "table": target,
        "rows": line["affected"],
        "what": what,
        "under": "an offload" if line["action"] == "offload" else under,
        "first_at": _time(line["first_at"]),
        "last_at": _time(line["last_at"]),
    }


def _stay(target: str, line: Row) -> Row:
    why = ": ".join(filter(None, (_REASONS[line["why"]], line["detail"])))
    return {"table": target, "rows": line["affected"], "why": why, "until": _time(line["until"])}


def _file(file: Row, is_for_subject: bool) -> Row:
    return {
        "file": file["file"] if is_for_subject else f"{file['destination']}/{file['file']}",
        "table": file["target"],
        "rows": file["affected"] or "not known",
        "moved_at": _time(file["moved_at"]),
    }


def _hold(hold: Row, is_for_subject: bool) -> Row:
    return {
        "on": f"all of {hold['target']}" if hold["target"] else "this subject",
        "category": hold["category"],
        "reason": None if is_for_subject else hold["reason"],
        "placed_at": _time(hold["placed_at"]),
        "released_at": _time(hold["released_at"]) or "still in force",
    }


def _time(moment: str | None) -> str | None:
    try:
        return moment and f"{datetime.fromisoformat(moment):%Y-%m-%d %H:%M}"
    except ValueError:
        # PostgreSQL also has "infinity", and years that Python has not.
        return moment
