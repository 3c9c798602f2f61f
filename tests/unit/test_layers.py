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
# Each adapts the others to another extension, and may call any layer. The layers call only these.
PLATFORMS = {
    "citus": {
        "catalog": "_has_citus _is_sharded _placements _citus_tables",
        "statements": "_wherever_it_is _rel_of_row",
        "steps": "_round _settle_prepared_batches _held_ids_sent _keep_for_coordinator",
        "archives": "_distribute_like _assert_archives_beside _are_sharded_archives_ready"
        " _sharded_archive _table_of _prepare_restore_on_shards _put_back_on_shard"
        " _sort_out_on_shards",
        "sizes": "_sharded_extent _sharded_blocks _sharded_bytes _sharded_sizes _blocks_on_shards",
        "refusals": "_refuse_on_shards _refuse_hold_on_citus_worker _examine_citus",
    },
    "timescale": {
        "catalog": "_has_timescale _is_hypertable _hypertable_at _is_chunk _chunks _chunk_oids"
        " _chunk_layout _with_hypertables _timescale_tables",
        "statements": "_for_chunks _pass_on_compressed _for_reading_chunks _with_ctids"
        " _compressed_export",
        "steps": "_timescale_step _goes_by_chunk _compressed_writes _assert_compressed_unchanged"
        " _lock_against_new_children _drop_chunks",
        "sizes": "_with_compressed_rows _compressed_blocks _compressed_bytes _timescale_parts",
        "refusals": "_refuse_chunk_or_aggregate _refuse_guard_on_hypertable _examine_timescale",
    },
}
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


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_layers_call_all_of_a_platforms_interface_and_nothing_else_of_it(platform):
    own = "".join(path.read_text() for path in (ROUTINES / platform).glob("*.sql"))
    others = "".join(
        path.read_text()
        for path in (CHECKOUT / "sql").rglob("*.sql")
        if path.parent.name != platform
    )
    called = set(re.findall(r"retention\.(\w+)\(", re.sub(r"--.*", "", others)))
    listed = {name for names in PLATFORMS[platform].values() for name in names.split()}
    assert called & set(DEFINITION.findall(own)) == listed


def test_no_module_imports_a_private_name():
    assert [
        f"{name_of(module)} imports {name.name}"
        for module in PLANNER.glob("*/*.py")
        for node in ast.walk(ast.parse(module.read_text()))
        if isinstance(node, ast.ImportFrom)
        for name in node.names
        if name.name.startswith("_")
    ] == []


def test_only_stored_declarations_and_postgresqls_plans_have_optional_keys():
    optional = {
        name
        for module in PLANNER.glob("*/*.py")
        for name in re.findall(r"(?m)^(?:class )?(\w+).*total=False", module.read_text())
    }
    assert optional == {"StoredExpression", "StoredPolicy", "PlanNode"}


def test_no_routine_tells_a_missing_key_from_a_null():
    """An expression that 0.1.0 stored is the exception, since what it lacks shows its age."""
    tests = r"\? '(\w+)'|(?:->|#>) '\{?(\w+)[\w,]*\}?' IS (?:NOT )?(?:NULL|DISTINCT FROM 'null')"
    keys = {
        "".join(key)
        for path in (CHECKOUT / "sql").rglob("*.sql")
        for key in re.findall(tests, path.read_text())
    }
    assert keys <= {"declared_under", "relies_on", "switches"}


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
