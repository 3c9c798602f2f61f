-- What a statement did to one table. Ids are packed in the narrowest array that holds them, and may
-- repeat; a NULL `counts` means one row for each element.
CREATE TYPE retention._change AS (
    target text,
    action text,
    affected bigint,
    subject_kind text,
    uuid_ids uuid [],
    bigint_ids bigint [],
    text_ids text [],
    counts bigint []
);

-- One row for each batch, table and action: a row for each subject would cost more than the delete.
CREATE TABLE retention._audit (
    audit_id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    run_id bigint,
    policy text NOT NULL,
    target text NOT NULL,
    action text NOT NULL,
    partition text,
    affected bigint NOT NULL,
    subject_kind text,
    uuid_ids uuid[],
    bigint_ids bigint[],
    text_ids text[],
    counts bigint[],
    cutoff timestamptz,
    policy_ref text NOT NULL,
    actor text NOT NULL,
    approval text,
    db_user name NOT NULL DEFAULT session_user,
    -- The same for every row of a batch.
    purged_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- NULL when the system log was the server's own.
    log_file text
);
CREATE INDEX _audit_run ON retention._audit (run_id);
CREATE INDEX _audit_time ON retention._audit (purged_at);
CREATE INDEX _audit_expiry ON retention._audit (purged_at) WHERE action = 'expire_audit';

-- Compressing ids takes longer than deleting their rows.
ALTER TABLE retention._audit
ALTER COLUMN uuid_ids SET STORAGE EXTERNAL,
ALTER COLUMN bigint_ids SET STORAGE EXTERNAL,
ALTER COLUMN text_ids SET STORAGE EXTERNAL,
ALTER COLUMN counts SET STORAGE EXTERNAL;

SELECT pg_catalog.pg_extension_config_dump('retention._audit', '');
