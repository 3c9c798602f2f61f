-- Batches on Citus workers that were committed here, and that a worker may not have committed yet. Citus names
-- a prepared transaction by this prefix and a number. It means nothing in another cluster, so dumps leave it out.
CREATE TABLE retention._prepared_batch (prefix text PRIMARY KEY);

-- One shard of a Citus table. Shards of one group that have the same slice are on the same node.
CREATE TYPE retention._shard AS (
    rel oid,
    shard_id bigint,
    name text,
    colocation integer,
    -- The lowest hash value that it takes; '' for a table's only shard.
    slice text,
    -- Its group in pg_dist_node; NULL for a reference table, which every node has.
    node integer
);

-- What a worker's batch has changed, on its way to the coordinator. A row is deleted before its transaction commits.
CREATE UNLOGGED TABLE retention._shard_changes (changes retention._change[] NOT NULL);
ALTER TABLE retention._shard_changes ALTER COLUMN changes SET STORAGE EXTERNAL;

-- What a worker says of its step: the planner's class Report, and the changes to audit.
CREATE TYPE retention._shard_step AS (report jsonb, changes retention._change []);

-- The same on its way to the coordinator: the report beside the fields of one change.
CREATE TYPE retention._reported_change AS (
    report jsonb,
    target text,
    action text,
    affected bigint,
    subject_kind text,
    uuid_ids uuid [],
    bigint_ids bigint [],
    text_ids text [],
    counts bigint []
);
