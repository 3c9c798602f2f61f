"""Reading a .env file. It may be the whole application's, so only our own lines can be at fault."""

import io
import os
import re
from collections.abc import Collection

from pg_retention.errors import Failure
from pg_retention.policy_file.reading import MAX_FILE_BYTES
from pg_retention.text_file import read_text

# No period is longer, and a value that doubles on each line would otherwise fill the memory.
_LONGEST_VALUE = 1000


class EnvFile:
    def __init__(self, path: str) -> None:
        self._path, self._text = path, read_text(path, MAX_FILE_BYTES)

    def variables(self, prefix: str, known: Collection[str]) -> dict[str, str]:
        """Return the variables that are ours: those with the prefix, and the `known` ones."""
        from dotenv.parser import parse_stream

        names = "|".join(map(re.escape, known))
        ours = re.compile(rf"{re.escape(prefix)}|(?:{names})\b", re.IGNORECASE)
        # An open quote, a lost line break or an invisible character can bury one in another's line.
        buried = re.compile(rf"(?<![_A-Za-z])({names})\s*=", re.IGNORECASE)
        values: dict[str, str | Failure] = {}
        found: dict[str, str] = {}
        for binding in parse_stream(io.StringIO(self._text)):
            key, text = binding.key, binding.original.string
            stray = None
            if key and binding.value is not None:
                values[key] = _expanded(binding.value, values)
                if ours.match(key):
                    self._keep(found, key, values[key])
                elif buried.search(f"{key}={binding.value}"):
                    stray = buried.search(text)
            elif key or binding.error:
                stray = ours.search(text)
            if stray:
                line = binding.original.line + text.count("\n", 0, stray.start())
                raise Failure(
                    f'line {line} of "{self._path}" is not of the form NAME=value',
                    hint="Give each variable a line of its own, and close any quote before it.",
                )
        return found

    def _keep(self, found: dict[str, str], key: str, value: str | Failure) -> None:
        if isinstance(value, Failure):
            raise Failure(f'{key} in "{self._path}" {value.message}', hint=value.hint)
        if found.setdefault(key, value) != value:
            raise Failure(f'"{self._path}" gives {key} two values', hint="Remove one.")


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
