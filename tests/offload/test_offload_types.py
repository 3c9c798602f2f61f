"""Each value that DuckDB reads from a file gives back the one that was archived."""

import json
from contextlib import closing

import forms
from database import Database
from offloading import duck, offload

TYPES = """
CREATE TYPE mood AS ENUM ('ok', 'not "ok"');
CREATE DOMAIN price AS numeric(6, 2) CHECK (VALUE >= 0);
CREATE TYPE pair AS (a int, b text)
"""
# For each type, what DuckDB takes the column for, and some values.
CASES = {
    "text": ("VARCHAR", ["\ufeffmark", "", 'a,"b"\r\n\\.\nc', "\\N", "NULL", " ż😀 ", "x" * 50000]),
    "char(4)": ("VARCHAR", ["a", ""]),
    "boolean": ("BOOLEAN", ["true", "false"]),
    "smallint": ("SMALLINT", ["-32768"]),
    "bigint": ("BIGINT", ["-9223372036854775808", "9223372036854775807"]),
    "real": ("FLOAT", ["NaN", "-Infinity", "1e-45", "3.4028235e38", "7.038531e-26", "-0"]),
    "double precision": ("DOUBLE", ["NaN", "Infinity", "5e-324", "0.30000000000000004", "-0"]),
    "numeric": ("VARCHAR", ["NaN", "-Infinity", "1.500", "9" * 200 + "." + "1" * 200]),
    "numeric(38, 10)": ("DECIMAL(38,10)", ["NaN", "-" + "9" * 28 + "." + "9" * 10, "0"]),
    "numeric(60, 30)": ("VARCHAR", ["NaN", "9" * 30 + "." + "9" * 30]),
    "numeric(3, -2)": ("VARCHAR", ["12300"]),
    "price": ("DECIMAL(6,2)", ["12.50"]),
    "money": ("VARCHAR", ["-92233720368547758.08"]),
    "date": ("DATE", ["infinity", "-infinity", "4713-01-01 BC", "5874897-12-31", "2024-02-29"]),
    "timestamp(3)": ("TIMESTAMP", ["-infinity", "0001-01-01 00:00:00.001 BC"]),
    "timestamptz": (
        "TIMESTAMP WITH TIME ZONE",
        [
            "infinity",
            "1969-12-31 23:59:59.999999+05:30",
            "294246-12-31 23:59:59.999999+00",
            "294276-12-31 23:59:59.999999+00",
        ],
    ),
    "time": ("TIME", ["24:00", "23:59:59.999999"]),
    "timetz": ("VARCHAR", ["12:00:00.5-15:59"]),
    "interval": ("VARCHAR", ["-1 year 2 mons -3 days 25:00:00.000001", "178000000 years"]),
    "bytea": ("BLOB", ["\\x", "\\x00ff0a22", "\\x" + "ab" * 9000]),
    "uuid": (
        "UUID",
        ["00000000-0000-0000-0000-000000000000", "f0e1d2c3-b4a5-9687-7869-5a4b3c2d1e0f"],
    ),
    "json": ("VARCHAR", ["null", '{"a": 1,  "a": 1e400}']),
    "jsonb": ("VARCHAR", ["null", '"null"', "1.10"]),
    "int[]": ("VARCHAR", ["[0:1][-2:-1]={{1,NULL},{3,4}}", "{}"]),
    "text[]": ("VARCHAR", ['{"NULL",NULL,""}']),
    "timestamptz[]": ("VARCHAR", ['{infinity,"2001-02-03 04:05:06+07"}']),
    "mood": ("VARCHAR", ['not "ok"']),
    "pair": ("VARCHAR", ["(,)", '(1,"")']),
    "tstzrange": ("VARCHAR", ["empty", "(,)", "[-infinity,2001-01-01)"]),
    "nummultirange": ("VARCHAR", ["{[1.0,2.00),(3,)}"]),
    "inet": ("VARCHAR", ["10.0.0.1", "::1/64"]),
    "varbit": ("VARCHAR", ["", "0101"]),
    "point": ("VARCHAR", ["(0.30000000000000004,NaN)"]),
}
ODD_SETTINGS = (
    "DateStyle = 'SQL, DMY'",
    "IntervalStyle = sql_standard",
    "TimeZone = 'Asia/Kolkata'",
    "extra_float_digits = -5",
    "bytea_output = escape",
)


def archive_and_offload(db, folder):
    db.execute(
        "CREATE TABLE original AS TABLE t;"
        "SELECT retention.set_delete_policy('t', 't', clock => 'at', keep => '1 year');"
        "SELECT retention.set_archive('t')"
    )
    db.purge()
    offload(db, folder)
    (path,) = folder.rglob("*.parquet")
    return duck().read_parquet(str(path))


def as_postgresql_reads_it(name, duck_type):
    """DuckDB's text for a value, or the exact one where the file has that."""
    if duck_type == "BLOB":
        return f"'\\x' || hex({name})"
    if duck_type == "TIMESTAMP WITH TIME ZONE":
        return f"make_timestamp(epoch_us({name}))::text".join(
            [f"CASE WHEN isfinite({name}) THEN ", f" ELSE {name}::text END"]
        )
    if duck_type.startswith(("DATE", "TIMESTAMP")):
        return f"regexp_replace({name}::text, ' \\(BC\\)(.*)', '\\1 BC')"
    return f"{name}::text"


def test_every_value_reads_back_as_it_was(db, tmp_path):
    names = {f"c{number}": type_ for number, type_ in enumerate(CASES)}
    columns = ", ".join(f"{name} {type_}" for name, type_ in names.items())
    db.execute(f"SET TimeZone = UTC; {TYPES}")
    db.execute(f"CREATE TABLE t ({columns}, id int, at timestamptz DEFAULT '2001-01-01')")
    insert = f"INSERT INTO {{}} VALUES ({', '.join(f'%s::text::{t}' for t in CASES)}, %s)"
    for n in range(8):
        values = [(given[n:] or [None])[0] for _, given in CASES.values()]
        db.execute(insert.format("t"), *values, n)
    for setting in ODD_SETTINGS:
        db.execute(f"ALTER DATABASE {db.name} SET {setting}")

    file = archive_and_offload(db, tmp_path)

    stored = dict(zip(file.columns, map(str, file.types), strict=True))
    assert {names[name]: stored[name] for name in names} == {t: c[0] for t, c in CASES.items()}
    db.execute("CREATE TABLE read_back (LIKE t INCLUDING DEFAULTS)")
    texts = ", ".join(as_postgresql_reads_it(name, stored[name]) for name in names)
    for *values, n, exact in file.select(f"{texts}, id, retention_exact").fetchall():
        row = dict(zip(names, values, strict=True)) | json.loads(exact or "{}")
        db.execute(insert.format("read_back"), *row.values(), n)
    for name, type_ in names.items():
        query = f"SELECT {name}::text FROM {{}} ORDER BY id"
        assert db.column(query.format("read_back")) == db.column(query.format("original")), type_


def test_odd_names_and_bytes_that_are_no_text_are_kept(cluster, tmp_path):
    with forms.superuser_of(cluster) as admin:
        admin.execute(
            "CREATE DATABASE \"../Bytes\" TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C'"
            " OWNER postgres"
        )
        try:
            forms.install(cluster, "../Bytes")
            with closing(Database(cluster, "../Bytes")) as db:
                db.execute("SET client_encoding = UTF8")
                db.execute(
                    "CREATE TABLE t AS SELECT timestamptz '2001-01-01' AS at, 1 AS retention_exact,"
                    " convert_from('\\xff', 'SQL_ASCII') AS raw,"
                    ' \'NaN\'::numeric(2) AS "it\'s ""5%"""'
                )
                file = archive_and_offload(db, tmp_path / "cold")
        finally:
            admin.execute('DROP DATABASE "../Bytes" WITH (FORCE)')

    ((raw, own, exact),) = file.select("raw, retention_exact, retention_exact_").fetchall()
    assert (raw, own, json.loads(exact)) == (b"\xff", 1, {'it\'s "5%"': "NaN"})
    assert [path.name for path in tmp_path.iterdir()] == ["cold"]
