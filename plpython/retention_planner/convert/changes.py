"""What a conversion changes for the application, in sentences for the operator."""

from __future__ import annotations

from collections.abc import Iterator

from . import keys
from .facts import Progress, Request
from .swap import Swap


def shown(name: str) -> str:
    return name.replace('"', "")


def of_the_policy(request: Request, progress: Progress) -> Iterator[str]:
    yield (
        f'The conversion removes no row. From the next purge on, policy "{request["policy"]}"'
        f" removes those older than {request['keep']}, unless they are held."
    )
    if progress["archive"]:
        yield f'It copies them to schema "{progress["archive"]}", as a delete policy does now.'
    for other in progress["other_policies"]:
        yield f'Policy "{other}" stays in force beside it, so a row goes as soon as either says so.'


def of_the_table(swap: Swap) -> Iterator[str]:
    table, column = swap.table, swap.table["column"]["name"]
    yield (
        f'The first partition takes the rows whose "{column}" is before {swap.bound.shown}.'
        f" A row that fits no partition goes to {shown(swap.default.name)}."
    )
    for index in keys.narrow_keys(table):
        yield (
            f'Unique key "{index["name"]}" gains "{column}", so it accepts rows that differ only'
            " there. ON CONFLICT must name both"
            + (", and so must a GROUP BY that relies on the key." if index["kind"] == "p" else ".")
        )
    if swap.requires_time:
        yield f'Column "{column}" becomes NOT NULL, as part of that key.'
    for key in table["incoming_keys"]:
        purges = {
            "delete": "A link makes purges remove them with their parent, and holds reach them.",
            "protect": "A link makes purges keep a parent that has any.",
        }.get(keys.action_of(key), "Purges go on ignoring them.")
        yield (
            f'Foreign key "{key["name"]}" is dropped, so PostgreSQL no longer checks the rows of'
            f" {key['child']}, or acts on them when the application deletes. {purges}"
        )
    yield f'A query with no condition on "{column}" looks in every partition.'
    yield (
        f'An UPDATE of "{column}" can move a row to another partition. That fires DELETE and'
        " INSERT row triggers, and a concurrent change of that row gets a serialization failure."
    )
    yield "Errors, and TG_TABLE_NAME in row triggers, name the partition and its index."
    yield "CREATE INDEX CONCURRENTLY and COPY ... TO work only on partitions. ONLY finds no row."
    for sequence in table["sequences"]:
        if sequence["identity"]:
            yield (
                f"Sequence {sequence['name']} is replaced by one that continues it. A session's"
                " currval() does not carry over, and a direct nextval() during the swap fails."
            )
    for publication in table["publications"]:
        if not publication["via_root"]:
            yield f'Publication "{publication["name"]}" gets publish_via_partition_root.'
    if table["publications"]:
        yield "Subscribers keep the rows of a dropped partition, since a DROP is not replicated."
