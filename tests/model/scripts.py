"""A case as SQL, which a failing test prints so that it can be pasted into psql."""

import json
import time

from psycopg import sql
from reference import PART_AGES, SHORTEST_ROW_KEEP, Place

SCHEMA = '"My App"'
TYPES = {"live": "boolean", "who": "varchar(9)", "part": "bigint"}
COLUMNS = ["id", "part", "alt", "at", "live", "wish", "usr", "who", "grp", "ord", "payload"]
# In the database a part is a time in seconds, so that a partition policy can rotate by it.
DAY = 86_400
PART_TIMES = [(int(time.time()) // DAY - age) * DAY for age in PART_AGES]


def _name(text):
    return sql.Identifier(text).as_string()


def _call(function, *leading, **named):
    arguments = [sql.quote(value) for value in leading]
    arguments += [f"{_name(k)} => {sql.quote(v)}" for k, v in named.items() if v is not None]
    return f"SELECT retention.{function}({', '.join(arguments)})"


def _columns(table, columns):
    return ", ".join(_name(table.spelling.get(column, column)) for column in columns)


def name_of(case, place):
    # An inherited table's part 0 is the table itself.
    if place.part is None or (place.part, case.tables[place.table].shape) == (0, "inherited"):
        return f"{SCHEMA}.{_name(place.table)}"
    return f"{SCHEMA}.{_name(f'{place.table}_{place.part}')}"


def _create(case, table):
    whole, first, second = (name_of(case, Place(table.name, part)) for part in (None, 0, 1))
    types = TYPES | {"at": table.clock_type}
    columns = ["n int", "stamp timestamptz"] + [
        f"{_columns(table, [c])} {types.get(c, 'int')}{' NOT NULL' * (c in ('id', 'part'))}"
        for c in COLUMNS + table.references
    ]
    if table.shape == "partitioned":
        bounds = [f"FOR VALUES FROM ({start}) TO ({start + DAY})" for start in PART_TIMES]
        bounds[1] = "DEFAULT" if table.has_default else bounds[1]
        yield f"CREATE TABLE {whole} ({', '.join(columns)}) PARTITION BY RANGE (part)"
        yield f"CREATE TABLE {first} PARTITION OF {whole} {bounds[0]}"
        # A partition need not have its parent's column numbers.
        yield f"CREATE TABLE {second} ({', '.join(reversed(columns))})"
        yield f"ALTER TABLE {whole} ATTACH PARTITION {second} {bounds[1]}"
    else:
        yield f"CREATE TABLE {whole} ({', '.join(columns)})"
    if table.shape == "inherited":
        yield f"CREATE TABLE {second} () INHERITS ({whole})"
    for column, place in table.not_null.items():
        yield f"ALTER TABLE {name_of(case, place)} ALTER {_columns(table, [column])} SET NOT NULL"
    key = ("id", "part") if table.shape != "plain" else ("id",)
    referenced = {
        tuple(r.columns.values())
        for r in case.rules.relations
        if r.on_delete and r.parent.table == table.name
    }
    for name in [whole, second] if table.shape == "inherited" else [whole]:
        if table.keyed:
            yield f"ALTER TABLE {name} ADD PRIMARY KEY ({_columns(table, key)})"
        for unique in sorted(referenced - {key}):
            yield f"ALTER TABLE {name} ADD UNIQUE ({_columns(table, unique)})"
        for column in table.indexed:
            yield f"CREATE INDEX ON {name} ({_columns(table, [column])})"


def _value(table, column, value):
    if column == "part":
        return str(PART_TIMES[value])
    if column != "at" or value is None:
        return sql.quote(value)
    moment = f"now() - interval '{value} days'" if isinstance(value, int) else sql.quote(value)
    if table.clock_type == "bigint":
        return f"extract(epoch FROM ({moment})::timestamptz)"
    return f"({moment})::{table.clock_type}"


def _insert(case, table):
    columns = COLUMNS + table.references
    for part in [None] if table.shape == "plain" else [0, 1]:
        place = Place(table.name, part)
        if rows := [
            f"({n}, {', '.join(_value(table, column, row[column]) for column in columns)})"
            for n, row in case.state.items()
            if place.has(row)
        ]:
            head = f"INSERT INTO {name_of(case, place)} (n, {_columns(table, columns)}) VALUES"
            yield head + "\n  " + ",\n  ".join(rows)


def _foreign_key(case, key):
    parent, child = case.tables[key.parent.table], case.tables[key.child.table]
    some = key.on_delete.startswith("SET") and len(key.resets) < len(key.columns)
    return (
        f"ALTER TABLE {name_of(case, key.child)} ADD CONSTRAINT {_name(key.name)}"
        f" FOREIGN KEY ({_columns(child, key.columns)})"
        f" REFERENCES {name_of(case, key.parent)} ({_columns(parent, key.columns.values())})"
        f" ON DELETE {key.on_delete}{f' ({_columns(child, key.resets)})' * some}"
        f"{' DEFERRABLE INITIALLY DEFERRED' * key.deferred}"
    )


def _link(case, relation):
    parent, child = case.tables[relation.parent.table], case.tables[relation.child.table]
    match = " AND ".join(
        f"c.{_columns(child, [c])} = p.{_columns(parent, [p])}" for c, p in relation.columns.items()
    )
    return _call(
        "set_link",
        name_of(case, relation.parent),
        name_of(case, relation.child),
        relation.link,
        **({"foreign_key": relation.name} if relation.on_delete else {"match": match}),
        approval="model",
        holds=relation.holds,
    )


def _period(table, days):
    return {
        "clock": "t." + _columns(table, ["at"]),
        "keep": f"{days} days",
        "clock_unit": "s" if table.clock_type == "bigint" else None,
        "time_zone": "Asia/Tokyo" if table.clock_type in ("date", "timestamp") else None,
    }


def _minimum(case, number, minimum):
    table = case.tables[minimum.target.table]
    return _call(
        "set_minimum",
        f"minimum {number}",
        name_of(case, minimum.target),
        **_period(table, minimum.days),
        only_if="t.live" if minimum.only_live else None,
        clearable=[table.spelling.get(column, column) for column in minimum.clearable] or None,
        children=minimum.children,
    )


def _policy(case, policy):
    table = case.tables[policy.target.table]
    if policy.rotates:
        named = {"keep": f"{policy.days} days", "every": "1 day", "premake": 1, "clock_unit": "s"}
        named["approval"] = "model"
        return _call("set_partition_policy", policy.name, name_of(case, policy.target), **named)
    conditions = ["t.live"] * policy.only_live
    if policy.only_without:
        name, pairs = policy.only_without.other_end(table.name)
        other = case.tables[name]
        tests = [f"o.{_columns(other, [o])} = t.{_columns(table, [own])}" for o, own in pairs]
        source = f"{name_of(case, Place(name))} AS o"
        conditions += [f"NOT EXISTS (SELECT FROM {source} WHERE o.live AND {' AND '.join(tests)})"]
    named = {"only_if": " AND ".join(conditions) or None, "approval": "model"}
    if policy.days:
        named |= _period(table, policy.days)
    if policy.row_keep:
        named |= {"row_keep": "t.wish * interval '1 day'", "min_keep": f"{SHORTEST_ROW_KEEP} days"}
    if policy.group_by:
        named["group_by"] = _columns(table, policy.group_by)
    if policy.keep_newest:
        named |= {"keep_newest": policy.keep_newest, "order_by": _columns(table, ["ord"])}
        named["per"] = _columns(table, policy.per) or None
    if policy.clears:
        spelt = {table.spelling.get(c, c): value for c, value in policy.clears.items()}
        replaced = {column: str(value) for column, value in spelt.items() if value is not None}
        named["columns"] = [column for column in spelt if column not in replaced] or None
        named["set_to"] = json.dumps(replaced) if replaced else None
        named |= {"stamp": "stamp" if policy.stamps else None, "anonymize": True}
    function = "set_clear_policy" if policy.clears else "set_delete_policy"
    return _call(function, policy.name, name_of(case, policy.target), **named)


def _rows_view(case):
    """Every column that a purge could change, for all tables at once."""
    selects = []
    for table in case.tables.values():
        pairs = [
            f"'{column}', {_columns(table, [column])}"
            for column in COLUMNS + table.references
            if column not in ("at", "part")
        ]
        selects.append(
            f"SELECT n, jsonb_build_object({', '.join(pairs)},"
            f" 'stamp', nullif(stamp IS NOT NULL, false)) AS columns"
            f" FROM {name_of(case, Place(table.name))}"
        )
    return f"CREATE VIEW {SCHEMA}.all_rows AS " + "\n  UNION ALL ".join(selects)


def set_up(case):
    """Yield the statements that make the tables and rows, and declare the rules."""
    rules = case.rules
    yield f"CREATE SCHEMA {SCHEMA}"
    for table in case.tables.values():
        yield from _create(case, table)
        yield from _insert(case, table)
        if case.analyzed:
            yield f"ANALYZE {name_of(case, Place(table.name))}"
    # A key on a whole table would absorb an equal one that its partition already has.
    for key in sorted(rules.relations, key=lambda relation: relation.child.part is not None):
        if key.default:
            column = _columns(case.tables[key.child.table], key.resets)
            child = name_of(case, key.child)
            yield f"ALTER TABLE ONLY {child} ALTER {column} SET DEFAULT {key.default}"
        if key.on_delete:
            yield _foreign_key(case, key)
    yield _rows_view(case)
    for target, kind, column, audit in rules.subjects:
        named = {"id": _columns(case.tables[target.table], [column]), "audit": audit}
        yield _call("set_subject", name_of(case, target), kind, **named)
    yield from (_link(case, relation) for relation in rules.relations if relation.link)
    yield from (_policy(case, policy) for policy in rules.policies)
    yield from (_minimum(case, *numbered) for numbered in enumerate(rules.minimums))
    why = {"reason": "case", "actor": "legal"}
    for hold in case.released:
        placed = _call("place_hold", *hold, **why)
        yield f"SELECT retention.release_hold(({placed}), 'over', 'legal')"
    yield from (_call("place_hold", *hold, **why) for hold in rules.holds)
    yield from (_call("place_table_hold", name_of(case, p), **why) for p in rules.table_holds)
