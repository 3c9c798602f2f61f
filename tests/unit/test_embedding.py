"""The planner's bytecode, which is compiled without its types, behaves as its source does."""

import marshal
import subprocess
import sys

import pytest

from pg_retention.embedding import bytecode

SOURCE = """
from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, NewType, TypedDict, cast

from .errors import Refusal
from .sql import literal

__all__ = ["literal"]

if TYPE_CHECKING:
    from nowhere import Unknown

Name = NewType("Name", str)


class Answer(TypedDict):
    rows: int


class Longer(Answer):
    name: str


class Window(NamedTuple):
    "A docstring."

    start: int
    size: int = 10
    end: Unknown | None = None

    @property
    def last(self) -> int:
        return self.start + self.size


def fails(value: Unknown | Refusal) -> None:
    "A docstring."
    raise ValueError(cast("Unknown", value))
"""


def loaded(code):
    names = {"__name__": "sample", "__package__": "retention_planner.base"}
    exec(code, names)
    return names


@pytest.fixture(params=["source", "bytecode"])
def module(request):
    if request.param == "source":
        return loaded(compile(SOURCE, "sample", "exec"))
    return loaded(marshal.loads(bytecode(SOURCE, "sample")))


def test_a_record_keeps_its_defaults_and_methods(module):
    window = module["Window"](1)._replace(size=5)
    assert (window, window.last) == ((1, 5, None), 6)
    assert window._field_defaults == {"size": 10, "end": None}


def test_a_record_is_made_by_place_or_by_name_and_has_no_other_fields(module):
    window = module["Window"]
    assert window._make([1, 2, 3]) == window(end=3, size=2, start=1)
    assert window._fields == ("start", "size", "end")
    with pytest.raises((TypeError, ValueError), match="stop"):
        window(1)._replace(stop=2)
    with pytest.raises(AttributeError):
        window(1).size = 2


def test_typed_dicts_and_new_types_give_plain_values(module):
    assert module["Longer"](rows=1, name=module["Name"]("a")) == {"rows": 1, "name": "a"}


def test_a_traceback_names_the_line_of_the_source(module):
    with pytest.raises(ValueError, match="why") as raised:
        module["fails"]("why")
    assert "raise ValueError" in SOURCE.splitlines()[raised.traceback[-1].lineno]


def test_the_bytecode_does_not_import_typing():
    assert "typing" not in marshal.loads(bytecode(SOURCE, "sample")).co_names


def test_the_bytecode_imports_what_it_exports_but_not_what_only_annotations_name():
    names = loaded(marshal.loads(bytecode(SOURCE, "sample")))
    assert ("literal" in names, "Refusal" in names) == (True, False)


def test_the_bytecode_does_not_depend_on_what_else_the_builder_has_done():
    def built_after(other_work):
        script = (
            f"import sys; from pg_retention.embedding import bytecode; {other_work};"
            " sys.stdout.buffer.write(bytecode(sys.argv[1], 'sample'))"
        )
        command = [sys.executable, "-c", script, SOURCE + "BRACE = '{'"]
        return subprocess.run(command, capture_output=True, check=True).stdout

    assert built_after("pass") == built_after("kept = sys.intern('{'), sys.intern('fails')")
