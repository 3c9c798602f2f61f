-- The policies that keep a copy of what they remove.
CREATE TABLE retention._archive (
    policy text PRIMARY KEY,
    schema text NOT NULL,
    -- NULL keeps the copies for ever.
    keep text,
    approval text,
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- One table of copies, for what one policy does to one table. It outlives its row in _archive.
CREATE TABLE retention._archive_table (
    -- Also the name of the policy by which its rows expire.
    name text PRIMARY KEY,
    table_oid oid NOT NULL,
    policy text NOT NULL,
    action text NOT NULL CHECK (action IN ('delete', 'clear', 'set_null')),
    source text NOT NULL,
    source_oid oid NOT NULL,
    -- The database in which the OIDs and column numbers were read.
    origin text NOT NULL,
    keep text,
    -- An array of retention._archive_column.
    columns jsonb NOT NULL DEFAULT '[]'
);

-- The partitions that a policy with an archive has taken away, so that a restore can make them again.
CREATE TABLE retention._archived_partition (
    name text PRIMARY KEY,
    policy text NOT NULL,
    parent text NOT NULL,
    bounds text NOT NULL,
    -- True for the rows that belong in it.
    condition text
);

CREATE TYPE retention._archive_column AS (
    name text,
    -- The source's column and its number; NULL once that is dropped.
    source text,
    number smallint,
    -- Stands for the source's column through every rename and change of type.
    slot integer,
    -- True if it has the values from before a change of type.
    is_retired boolean,
    -- Rows archived before this time never had the column.
    added_at timestamptz
);

-- The rows that one batch archived.
CREATE TYPE retention._archived_batch AS (batch timestamptz, rels oid [], tids tid []);

-- Some rows of one archive table, and why they cannot be put back; no reason if they can.
CREATE TYPE retention._sorted_rows AS (rel oid, reason text, tids tid []);

-- What a restore did with some rows of one table; no reason if they were put back.
CREATE TYPE retention._restored AS (target text, reason text, affected bigint);

SELECT pg_catalog.pg_extension_config_dump('retention._archive', '');
SELECT pg_catalog.pg_extension_config_dump('retention._archive_table', '');
SELECT pg_catalog.pg_extension_config_dump('retention._archived_partition', '');
