"""The receipt as one page that can be sent to its subject."""

from pg_retention.receipt.sections import origin, sections, title, verdict
from pg_retention.report.markup import document, table, tag
from pg_retention.server import Row


def render(receipt: Row) -> str:
    return document(
        title(receipt),
        tag("p", origin(receipt), class_="quiet"),
        tag("p", verdict(receipt), class_="verdict"),
        *(
            tag(
                "section",
                tag("h2", name),
                table(rows, " ".join(rows[0] if rows else ()), empty=empty),
            )
            for name, rows, empty in sections(receipt, is_for_subject=True)
        ),
        *(tag("p", note, class_="caveat") for note in receipt["notes"]),
    )
