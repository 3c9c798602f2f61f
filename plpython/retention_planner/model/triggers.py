"""What can be told of a trigger from its function's source."""

from __future__ import annotations

import re
from collections.abc import Collection


def assigns(source: str, arguments: Collection[str], column: str) -> bool:
    """Whether the function assigns to the column, or is told its name as moddatetime is."""
    code = re.sub(r"--[^\n]*|/\*.*?\*/", " ", source, flags=re.DOTALL)
    field = rf'new\s*\.\s*"?{re.escape(column)}"?(?!\w)'
    start = r"(?:;|\b(?:begin|then|else|loop)\b)\s*"
    assignment = rf"{start}{field}\s*:?=|\binto\s+(?:strict\s+)?{field}"
    return column in arguments or bool(re.search(assignment, code, re.IGNORECASE))
