-- The latest try at shrinking each partition. Only a table that is listed here is ever taken for a copy.
CREATE TABLE retention._shrink (
    partition oid PRIMARY KEY,
    run_id bigint NOT NULL,
    tried_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Both are NULL once the copy has been swapped in or dropped.
    copy oid,
    copy_name name
);

-- A dump of the managed form can include a copy, which these rows then lead to.
SELECT pg_catalog.pg_extension_config_dump('retention._shrink', '');
