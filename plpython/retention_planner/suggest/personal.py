"""Which columns are likely to hold personal data."""

from __future__ import annotations

from .names import having
from .samples import Counts
from .schema import Column, Table

EMAIL, IP = "email address", "IP address"
_BY_NAME = {
    EMAIL: having("e_?mail(_address)?$"),
    IP: having("(ip|ip_?addr(ess)?|remote_addr)$"),
    "phone number": having("((tele)?phone|mobile|msisdn|fax)(_number|_no)?$"),
    "name": having("((first|last|middle|full|given|family|real|nick|user|sur)_?name)$"),
    "address": having(r"(street|address(_?line)?_?\d?|post(al)?_?code|zip(_?code)?)$"),
    "date of birth": having(r"\w*birth\w*|dob"),
    "official number": having("ssn|passport|national_id|tax_id|iban|card_number"),
    "location": having("latitude|longitude"),
    "browser": having("user_?agent"),
    "credential": having("passw(or)?d"),
}
# These are personal only in a table of people.
_OF_A_PERSON = having("^(name|display_?name|gender|avatar(_url)?|photo|bio|city)$")
_BY_VALUE = {
    EMAIL: r"^[^@ :/]+@[^@ :/]+[.][A-Za-z]+$",
    IP: r"^([0-9]{1,3}([.][0-9]{1,3}){3}|[0-9a-f]{1,4}(:[0-9a-f]{0,4}){2,7}:[0-9a-f]{1,4})$",
}
_MOST = 0.5


def tests(column: Column) -> dict[str, str]:
    """The conditions whose counts `personal_columns` needs."""
    if column.family != "text":
        return {}
    # substr fetches only the start of a long value.
    start = f'substr({column.sql}::text, 1, 100) COLLATE "C"'
    marks = {EMAIL: "'%@%'", IP: "ANY ('{%.%.%.%,%:%:%:%}')"}
    return {
        f"text {column.name}": f"{start} <> ''",
        **{
            f"{what} {column.name}": f"{start} LIKE {marks[what]} AND {start} ~ '{pattern}'"
            for what, pattern in _BY_VALUE.items()
        },
    }


def personal_columns(table: Table, profile: Counts, is_person: bool) -> dict[str, str]:
    """What each such column holds, and how that is known."""
    found = {name: what_it_holds(c, profile, is_person) for name, c in table.columns.items()}
    return {name: what for name, what in found.items() if what}


def what_it_holds(column: Column, profile: Counts, is_person: bool = False) -> str | None:
    filled = profile.of(f"text {column.name}")
    for what in _BY_VALUE:
        count = profile.of(f"{what} {column.name}")
        if count and count >= filled * _MOST:
            return f"{what}, in {count:,} of {filled:,} values"
    if column.type in ("inet", "cidr"):
        return f"{IP}, by its type"
    if column.type == "boolean" or (
        column.type.startswith("timestamp") and "birth" not in column.words
    ):
        return None
    for what, name in _BY_NAME.items():
        if name.search(column.words):
            return f"{what}, by its name"
    return "by its name" if is_person and _OF_A_PERSON.search(column.words) else None
