-- The latest try at shrinking each partition. Only a table that is listed here is ever taken for a copy.
-- It is left out of dumps, as the copies are.
CREATE TABLE retention._shrink (
    partition oid PRIMARY KEY,
    run_id bigint NOT NULL,
    tried_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Both are NULL once the copy has been swapped in or dropped.
    copy oid,
    copy_name name
);
