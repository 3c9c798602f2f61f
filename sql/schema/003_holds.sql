CREATE TABLE retention._hold (
    hold_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind text,
    subject_id text,
    -- The id with the spaces that were around it, in case a text column really has them.
    untrimmed_id text,
    -- For each subject type known when the hold was placed, whether the id is a value of it.
    fits jsonb,
    target text,
    target_oid oid,
    category text NOT NULL CHECK (category IN ('legal', 'security', 'audit', 'support', 'other')),
    reason text NOT NULL,
    placed_by text NOT NULL,
    placed_db_user name NOT NULL DEFAULT session_user,
    placed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    release_reason text,
    released_by text,
    released_db_user name,
    released_at timestamptz,
    released_xid xid8,
    CHECK ((kind IS NULL) = (subject_id IS NULL) AND (kind IS NULL) <> (target IS NULL))
);
CREATE INDEX _hold_kind ON retention._hold (kind, released_at);

SELECT pg_catalog.pg_extension_config_dump('retention._hold', '');
SELECT pg_catalog.pg_extension_config_dump('retention._hold_hold_id_seq', '');
