-- The chunks of hypertables that a purge has decompressed, and has still to compress again.
CREATE TABLE retention._decompressed_chunk (
    chunk text PRIMARY KEY,
    policy text NOT NULL,
    -- The chunk whose rows were being purged then, or the batch of a restore; NULL if it was a whole table.
    for_chunk text,
    -- The xmin that this gave its rows, which tells them from rows that somebody has written.
    decompressed_by text,
    -- A run that could not compress it, and does not try again.
    given_up_by bigint
);

SELECT pg_catalog.pg_extension_config_dump('retention._decompressed_chunk', '');

CREATE TYPE retention._hypertable AS (rel oid, id integer, time_column name, time_type regtype, can_compress boolean);

CREATE TYPE retention._chunk AS (
    rel oid,
    name text,
    hypertable oid,
    -- Its times, in microseconds since 1970 or as the integers that they are.
    span int8range,
    -- The table that has its compressed rows, and their number and size before they were compressed.
    compressed_in oid,
    compressed_rows bigint,
    original_bytes bigint
);

-- `rel` is the hypertable that stores the aggregate, and `source` the one whose rows it sums up.
CREATE TYPE retention._continuous_aggregate AS (name text, rel oid, source oid);

CREATE TYPE retention._timescale_job AS (id integer, rel oid, config jsonb);
