-- Tables are stored by quoted, qualified name. The OID beside the name only tells whether the name
-- still means the same table.

CREATE TABLE retention._policy (
    name text PRIMARY KEY,
    type text NOT NULL CHECK (type IN ('delete', 'clear', 'partition')),
    target text NOT NULL,
    target_oid oid NOT NULL,
    -- The arguments as they were written, and as the planner reads them.
    arguments jsonb NOT NULL,
    compiled jsonb NOT NULL,
    author name NOT NULL,
    search_path text NOT NULL,
    approval text,
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE TABLE retention._subject (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    target text NOT NULL,
    target_oid oid NOT NULL,
    kind text NOT NULL,
    id text NOT NULL,
    compiled jsonb NOT NULL,
    audit boolean NOT NULL,
    author name NOT NULL,
    search_path text NOT NULL
);

CREATE TABLE retention._link (
    parent text NOT NULL,
    parent_oid oid NOT NULL,
    child text NOT NULL,
    child_oid oid NOT NULL,
    action text NOT NULL CHECK (action IN ('delete', 'protect', 'ignore')),
    foreign_key text,
    match text,
    compiled jsonb,
    author name NOT NULL,
    search_path text NOT NULL
);

-- The present names of tables that a hold, a subject or a link knows by another; see _note_renames().
CREATE TABLE retention._renamed (
    declared_oid oid NOT NULL,
    name text NOT NULL
);

-- A policy of NULL pauses everything.
CREATE TABLE retention._pause (
    policy text,
    reason text NOT NULL,
    paused_by name NOT NULL DEFAULT session_user,
    UNIQUE NULLS NOT DISTINCT (policy)
);

CREATE TABLE retention._history (
    change_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    object text NOT NULL,
    name text,
    change text NOT NULL,
    before jsonb,
    after jsonb,
    approval text,
    -- Why it needed one.
    removes_more text[],
    db_user name NOT NULL DEFAULT session_user,
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    wal_position pg_lsn NOT NULL DEFAULT pg_current_wal_insert_lsn()
);
CREATE INDEX _history_name ON retention._history (name);

SELECT pg_catalog.pg_extension_config_dump('retention._policy', '');
SELECT pg_catalog.pg_extension_config_dump('retention._subject', '');
SELECT pg_catalog.pg_extension_config_dump('retention._subject_position_seq', '');
SELECT pg_catalog.pg_extension_config_dump('retention._link', '');
SELECT pg_catalog.pg_extension_config_dump('retention._renamed', '');
SELECT pg_catalog.pg_extension_config_dump('retention._pause', '');
SELECT pg_catalog.pg_extension_config_dump('retention._history', '');
SELECT pg_catalog.pg_extension_config_dump('retention._history_change_id_seq', '');
