-- One Parquet file of archived rows, from before it is written.
CREATE TABLE retention._offload_file (
    file_id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    -- While it is `writing` or `void`, its rows are in the archive. From `moved` on, they are only in the file.
    state text NOT NULL DEFAULT 'writing' CHECK (state IN ('writing', 'void', 'moved', 'published')),
    -- The database that listed its rows. A copy of that must not discard the file.
    origin text NOT NULL,
    run_id bigint NOT NULL,
    destination text NOT NULL,
    archive text NOT NULL,
    source text NOT NULL,
    policy text NOT NULL,
    row_count bigint NOT NULL,
    -- From the first to the last of the runs that archived its rows. Trims count as run 0.
    archived_by int8range NOT NULL,
    -- True if a row no longer showed whose it was, so that the audit may not name its subject.
    has_ownerless boolean NOT NULL,
    -- When the archive would have let its last row expire.
    expires_at timestamptz,
    -- The rest is filled in by the transaction that removes the rows.
    path text,
    bytes bigint,
    sha256 text,
    columns jsonb,
    -- The record of the audit that says whose rows they were.
    audit_id uuid,
    moved_at timestamptz
);
CREATE INDEX _offload_file_audit ON retention._offload_file (audit_id);

-- The row versions that a file is to have. After a crash, the file is written again.
CREATE UNLOGGED TABLE retention._offload_rows (
    file_id uuid PRIMARY KEY,
    archive oid NOT NULL,
    rel oid NOT NULL,
    -- The table's file and columns. With other ones, the same places would be other rows or other values.
    shape jsonb NOT NULL,
    tids tid[] NOT NULL,
    checksum numeric NOT NULL
);
ALTER TABLE retention._offload_rows ALTER COLUMN tids SET STORAGE EXTERNAL;

-- Some rows of one table, with a sum over their versions.
CREATE TYPE retention._listed_rows AS (
    tids tid [], checksum numeric, last_archived_at timestamptz, archived_by int8range, protected bigint
);

-- Some rows of one table, and the room that their values take.
CREATE TYPE retention._sized_rows AS (tids tid [], bytes numeric);

-- What an offload would do with the rows of one archive table.
CREATE TYPE retention._offload_count AS (
    affected bigint, held bigint, requested bigint, protected bigint, recent bigint, expired bigint
);

SELECT pg_catalog.pg_extension_config_dump('retention._offload_file', '');
