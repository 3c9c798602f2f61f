"""The partitioned table that the partition tests share."""

MONTH = "date_trunc('month', now() AT TIME ZONE 'UTC')"
DROPPED = ("line", "public.lines", "drop_partition")
DELETED = ("line", "public.lines", "delete")


def month(offset):
    """SQL for the start of a month in UTC, counted from the current one."""
    return f"(({MONTH} + interval '{offset} months') AT TIME ZONE 'UTC')"


def add_month(db, offset, parent="lines", suffix=""):
    """Add the partition `PARENT_agoN`, or `PARENT_inN` for the present and the future."""
    name = f"{parent}_{'ago' if offset < 0 else 'in'}{abs(offset)}"
    db.execute(
        f"CREATE TABLE {name} PARTITION OF {parent}"
        f" FOR VALUES FROM ({month(offset)}) TO ({month(offset + 1)}) {suffix}"
    )


def add_lines(db, offset, users=(1, 2, 2)):
    db.execute(
        f"INSERT INTO lines (user_id, at) SELECT unnest(%s::int[]), {month(offset)} + '1 day'",
        list(users),
    )


def make_lines(db, months=(), default=False):
    """Each month gets one row of user 1 and two of user 2."""
    db.execute(
        "CREATE TABLE lines (id bigserial, user_id int, at timestamptz, body text, UNIQUE (id, at))"
        " PARTITION BY RANGE (at)"
    )
    if default:
        db.execute("CREATE TABLE lines_default PARTITION OF lines DEFAULT")
    for offset in months:
        add_month(db, offset)
        add_lines(db, offset)


def add_notes(db, action, where):
    db.execute(f"""
        CREATE TABLE notes (line_id bigint, at timestamptz,
            CONSTRAINT about FOREIGN KEY (line_id, at) REFERENCES lines (id, at) {action});
        INSERT INTO notes SELECT id, at FROM lines WHERE {where}
    """)


def rotate_lines(db, **arguments):
    db.select("set_subject", "lines", "user", "user_id")
    db.select("set_partition_policy", "line", "lines", **{"keep": "14 days", **arguments})


def exists(db, table):
    return db.value("SELECT to_regclass(%s) IS NOT NULL", table)


def partition_of_month(db, offset, parent="lines"):
    """The name that the extension gives to a month."""
    return db.value(
        f"SELECT %s || to_char({MONTH} + interval '{offset} months', '_pYYYY_MM')", parent
    )


def bounds(db, parent="lines"):
    """Each partition's bounds as the catalog prints them."""
    return sorted(
        db.column(
            "SELECT pg_get_expr(relpartbound, oid) FROM pg_class"
            " JOIN pg_inherits ON inhrelid = oid WHERE inhparent = %s::regclass",
            parent,
        )
    )


def users_left(db, table="lines"):
    return db.column(f"SELECT user_id FROM {table} ORDER BY user_id")
