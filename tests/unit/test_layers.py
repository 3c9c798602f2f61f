"""The planner's imports and the routines' calls each run in one direction."""

import ast
import re
from pathlib import Path

import pytest
from retention_planner import api

CHECKOUT = Path(__file__).parents[2]
PLANNER = CHECKOUT / "plpython" / "retention_planner"
ROUTINES = CHECKOUT / "sql" / "routines"

_CORE = {"base", "model", "rules"}
MAY_IMPORT = {
    "base": set(),
    "model": {"base"},
    # The rules ask citus/ whether the rows that they relate lie together.
    "rules": {"base", "model", "citus"},
    "partitions": {"base", "model"},
    "purge": _CORE,
    "declare": _CORE,
    "reports": _CORE | {"partitions", "purge"},
    "logfile": {"base"},
    "erasure": _CORE | {"purge", "declare", "reports"},
    "archive": _CORE | {"purge"},
    "offload": _CORE | {"archive", "purge"},
    "suggest": _CORE,
    "convert": {"base", "model", "partitions"},
    "timescale": _CORE | {"purge"},
}
MAY_IMPORT["citus"] = _CORE | {"purge"}
MAY_IMPORT["api"] = set(MAY_IMPORT)
# A folder calls only itself and those before it.
SQL_LAYERS = [
    *("base", "catalog", "security", "holds", "audit", "compile", "partitions", "purge"),
    *("reports", "declare", "erasure", "archive", "guard", "convert", "operate", "monitor"),
]
# Each adapts the others to another extension: any layer may call it, and it may call any.
PLATFORMS = {"citus", "timescale"}
DEFINITION = re.compile(r"CREATE OR REPLACE (?:FUNCTION|PROCEDURE) retention\.(\w+)")


def name_of(path):
    return "/".join(path.parts[-2:])


@pytest.mark.parametrize("module", sorted(PLANNER.glob("*/*.py")), ids=name_of)
def test_a_module_imports_only_the_layers_under_it(module):
    imported = {
        node.module.split(".")[0] if node.module else name.name
        for node in ast.walk(ast.parse(module.read_text()))
        if isinstance(node, ast.ImportFrom) and node.level == 2
        for name in node.names
    }
    assert imported <= MAY_IMPORT[module.parent.name]


def test_every_module_and_routine_is_in_a_layer():
    assert {path.parent.name for path in PLANNER.glob("*/**/*.py")} <= set(MAY_IMPORT)
    assert {path.parent.name for path in ROUTINES.rglob("*.sql")} <= {*SQL_LAYERS, *PLATFORMS}
    assert [path.name for path in PLANNER.glob("*.py")] == ["__init__.py"]


def test_a_routine_calls_only_the_layers_under_it():
    paths = (path for path in ROUTINES.rglob("*.sql") if path.parent.name not in PLATFORMS)
    sources = {path: path.read_text() for path in paths}
    layer = {path: SQL_LAYERS.index(path.parent.name) for path in sources}
    homes = {name: path for path, text in sources.items() for name in DEFINITION.findall(text)}
    upward = {
        f"{name_of(path)} calls {name} in {name_of(homes[name])}"
        for path, text in sources.items()
        # Comments and hints may name any routine.
        for name in re.findall(r"retention\.(\w+)\(", re.sub(r"--.*|'[^']*'", "", text))
        if name in homes and layer[homes[name]] > layer[path]
    }
    assert upward == set()


def test_sql_asks_for_every_entry_of_the_planner_and_for_no_other():
    sql = "".join(path.read_text() for path in (CHECKOUT / "sql").rglob("*.sql"))
    asked = set(re.findall(r"_ask\(\s*'([\w.]+)'", sql))
    listed = {
        f"{group}.{name}"
        for group in (path.stem for path in PLANNER.glob("api/[a-z]*.py"))
        for name in __import__(f"{api.__name__}.{group}", fromlist=["__all__"]).__all__
    }
    assert asked == listed


@pytest.mark.parametrize("entry", ["os.system", "run.Refusal", "run.__name__", "base.sql.literal"])
def test_what_is_not_listed_cannot_be_called(entry):
    assert "the planner has no entry" in api.dispatch(entry, "{}")
