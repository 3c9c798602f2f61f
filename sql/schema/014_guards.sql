-- The last transactions to close the other two parts of the hold gate; see routines/holds/gate.sql.
CREATE SEQUENCE retention._pause_gate MINVALUE -9223372036854775807 START 1;
CREATE SEQUENCE retention._guard_gate MINVALUE -9223372036854775807 START 1;

-- What the spellings of one id have in common, such as 7 and +007, or a UUID in either case. Different
-- ids can share a key. Integers in other bases all have the empty one.
CREATE FUNCTION retention._id_key(id text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN id ~* '^[-+]?0(x[0-9a-f_]{1,24}|o[0-7_]+|b[01_]+)$' THEN ''
    ELSE ltrim(translate(lower(id), '{}-+_ ', ''), '0')
END;

-- A guard looks up the ids of the rows that went, however many holds there are.
CREATE INDEX _hold_key ON retention._hold (kind, retention._id_key(subject_id)) WHERE released_at IS NULL;
CREATE INDEX _hold_untrimmed_key ON retention._hold (kind, retention._id_key(untrimmed_id))
WHERE released_at IS NULL AND untrimmed_id IS NOT NULL;

-- Always empty. A transaction that places a hold inserts its key and deletes it again. Until that
-- transaction ends, inserting the same key waits, which is how a guard sees a hold that has not committed.
CREATE UNLOGGED TABLE retention._pending_hold (
    kind text,
    id_key text,
    PRIMARY KEY (kind, id_key)
);

-- Always empty. Each row that is inserted has some old rows of a statement checked again at COMMIT.
CREATE UNLOGGED TABLE retention._late_rows (
    rel oid NOT NULL,
    author name NOT NULL,
    command text NOT NULL,
    began_under pg_snapshot NOT NULL,
    -- The planner's $1, and the columns whose values its rows have.
    columns jsonb NOT NULL,
    inputs jsonb NOT NULL,
    -- The statement in which the trigger last fired for them.
    fired_in text
);

-- The latest changes that bear on each guarded table. Two transactions that cannot see each other leave
-- a row each, so a check that was planned by either one is seen to be out of date. Table 0 stands for all.
CREATE UNLOGGED TABLE retention._guard_change (
    rel oid,
    change_id uuid DEFAULT gen_random_uuid(),
    -- False for a row that only gives a new check something to match.
    needs_planning boolean NOT NULL DEFAULT TRUE,
    PRIMARY KEY (rel, change_id)
);

-- The planner's statements for each guarded table. They outlast a crash and go into a dump, since the
-- application's connection has no planner. A row is current while its `changes` are the latest.
CREATE TABLE retention._guard_check (
    check_id uuid PRIMARY KEY,
    -- The OIDs in this row are those of the database `home`.
    home text NOT NULL,
    rel oid NOT NULL,
    table_name text NOT NULL,
    planned_at timestamptz NOT NULL,
    changes uuid[] NOT NULL,
    -- A change to any of these outdates the check.
    tables oid[] NOT NULL,
    -- The table and its owners, and the state of their catalog rows. That stands in for event triggers.
    owners oid[] NOT NULL,
    catalog_mark text NOT NULL,
    -- The functions and views that its expressions use, and the state of their catalog rows.
    relies_on jsonb NOT NULL,
    definitions_mark text NOT NULL,
    -- The check runs while one of these kinds has a hold, and always if it binds without one.
    kinds text[] NOT NULL,
    binds_always boolean NOT NULL,
    -- An expression for the values that it needs of the old row `o`; NULL if there are none.
    old_values text,
    -- The function that checks a few rows on a cached plan, and the role that must own it.
    routine text,
    routine_owner oid,
    -- The same as a STABLE function, where a subject has a subquery; see routines/guard/subqueries.sql.
    stable_routine text,
    -- See GuardPlan in the planner. It is NULL if no role could run it, and `problem` then says why.
    plan jsonb,
    problem text,
    -- The tables and columns that the plan knows, and its reasons for a row to stay; see routines/guard/refit.sql.
    known_tables jsonb NOT NULL,
    known_reasons text[] NOT NULL,
    is_refitted boolean NOT NULL,
    -- The reasons that have been added since the plan was made.
    new_reasons jsonb
);
CREATE INDEX _guard_check_rel ON retention._guard_check (rel, planned_at);

-- What the tables and columns that declarations name are called now. The numbers follow a rename, and are
-- valid only in the database `home`. The names survive a restore.
CREATE TABLE retention._guard_name (
    declared_table text,
    -- Empty for the table itself.
    declared_column text,
    table_oid oid,
    column_number smallint,
    present_table text NOT NULL,
    -- NULL once the column has been dropped.
    present_column text,
    home text NOT NULL,
    PRIMARY KEY (declared_table, declared_column, table_oid, column_number, home)
);

-- The same for authors.
CREATE TABLE retention._guard_role (
    declared name PRIMARY KEY,
    role_oid oid NOT NULL,
    present name NOT NULL,
    home text NOT NULL
);

SELECT pg_catalog.pg_extension_config_dump('retention._guard_check', '');
SELECT pg_catalog.pg_extension_config_dump('retention._guard_name', '');
SELECT pg_catalog.pg_extension_config_dump('retention._guard_role', '');
