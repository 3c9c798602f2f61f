"""HTML in which every string is text, unless it was made here."""

import html
from collections.abc import Iterable
from importlib.resources import files

from pg_retention import output


class Html(str):
    """Markup that is safe to embed."""


# Whatever a name or a reason holds, the browser may neither run nor fetch anything.
_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy"'
    " content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def _escaped(value: object) -> str:
    return value if isinstance(value, Html) else html.escape(output.plain(str(value)))


def joined(parts: Iterable[object]) -> Html:
    return Html("".join(map(_escaped, parts)))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Write `class_` for class, and `text_anchor` for text-anchor."""
    spelled = "".join(
        f' {key.strip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{spelled}>{joined(children)}</{name}>")


def document(title: str, *body: object) -> str:
    """A whole page under one heading, with its style inside it."""
    style = Html(files("pg_retention.report").joinpath("style.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    page = tag("html", head, tag("body", tag("h1", title), *body), lang="en")
    return f"<!DOCTYPE html>\n{page}\n"


def table(rows: output.Rows, columns: str, *, empty: str) -> Html:
    """Show those of the columns that hold anything."""
    if not rows:
        return tag("p", empty, class_="quiet")
    names = [name for name in columns.split() if any(row[name] is not None for row in rows)]
    numeric = {name for name in names if any(output.is_number(row[name]) for row in rows)}

    def style(name: str, value: object) -> str | None:
        if name in ("state", "outcome"):
            return f"verdict {value}"
        return "number" if name in numeric else "time" if name.endswith("_at") else None

    head = (
        tag("th", n.replace("_", " "), class_="number" if n in numeric else None) for n in names
    )
    body = (
        tag("tr", *(tag("td", output.cell(n, row[n]), class_=style(n, row[n])) for n in names))
        for row in rows
    )
    grid = tag("table", tag("thead", tag("tr", *head)), tag("tbody", *body))
    return tag("div", grid, class_="scroll")
