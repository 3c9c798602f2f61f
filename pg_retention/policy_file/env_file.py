"""Reading a .env file. It may be the whole application's, so only our own lines can be at fault."""

import io
import os
import re

from pg_retention.errors import Failure
from pg_retention.policy_file.reading import read_text

# No period is longer, and a value that doubles on each line would otherwise fill the memory.
_LONGEST_VALUE = 1000


class EnvFile:
    def __init__(self, path: str) -> None:
        self._path, self._text = path, read_text(path)

    def variables(self, ours: re.Pattern[str]) -> dict[str, str]:
        """Return the variables whose names begin as `ours` says."""
        from dotenv.parser import parse_stream

        values: dict[str, str | Failure] = {}
        found: dict[str, str] = {}
        for binding in parse_stream(io.StringIO(self._text)):
            text = binding.original.string
            if binding.key and binding.value is not None:
                value = values[binding.key] = _expanded(binding.value, values)
                if not ours.match(binding.key):
                    continue
                if isinstance(value, Failure):
                    raise Failure(
                        f'{binding.key} in "{self._path}" {value.message}', hint=value.hint
                    )
                if found.setdefault(binding.key, value) != value:
                    raise Failure(
                        f'"{self._path}" gives {binding.key} two values', hint="Remove one."
                    )
            elif (binding.error or binding.key) and (named := ours.search(text)):
                line = binding.original.line + text.count("\n", 0, named.start())
                raise Failure(f'line {line} of "{self._path}" is not of the form NAME=value')
        return found


def _expanded(text: str, earlier: dict[str, str | Failure]) -> str | Failure:
    """Fill in each ${NAME}, from the process first. A fault counts only if our line uses it."""
    from dotenv.variables import Variable, parse_variables

    value = ""
    for atom in parse_variables(text):
        if not isinstance(atom, Variable):
            value += atom.resolve({})
            continue
        part = os.environ.get(atom.name, earlier.get(atom.name)) or atom.default
        if part is None:
            # Read as nothing, it would turn ${TENS}5 into 5 days.
            return Failure(f"uses ${{{atom.name}}}, which has no value", hint="Give it one.")
        if isinstance(part, Failure):
            return part
        value += part
        if len(value) > _LONGEST_VALUE:
            return Failure(f"is longer than {_LONGEST_VALUE:,} characters")
    return value
