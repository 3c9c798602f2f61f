-- A batch is committed here first, and then on its workers. A crash between the two leaves it prepared on a
-- worker: the hold gate is free, the rows are still to be seen, and Citus's recovery will yet take them.

CREATE OR REPLACE FUNCTION retention._note_prepared_batch()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    INSERT INTO retention._prepared_batch
    SELECT format('citus_0_%s_%s_', pg_backend_pid(), t.transaction_number) FROM get_current_transaction_id() AS t
    ON CONFLICT DO NOTHING;
END
$$;

-- Citus keeps a record of each prepared transaction until it has seen that the worker has committed it.
CREATE OR REPLACE FUNCTION retention._unsettled_batches()
RETURNS TABLE (prefix text, node integer)
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    RETURN QUERY
    SELECT b.prefix, t.groupid FROM retention._prepared_batch AS b
    JOIN pg_dist_transaction AS t ON rtrim(t.gid, '0123456789') COLLATE "default" = b.prefix;
END
$$;

CREATE OR REPLACE FUNCTION retention._forget_settled_batches()
RETURNS void
LANGUAGE sql
AS $$
    DELETE FROM retention._prepared_batch WHERE prefix IN (
        SELECT b.prefix FROM retention._prepared_batch AS b
        WHERE b.prefix NOT IN (SELECT u.prefix FROM retention._unsettled_batches() AS u) FOR UPDATE SKIP LOCKED)
$$;

-- Whether a batch is prepared on one of these nodes. It has a lock on a shard of the anchor, and no process.
CREATE OR REPLACE FUNCTION retention._has_prepared_batch(nodes integer[])
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT coalesce(bool_or(a::boolean), false)
    FROM retention._ask_nodes(nodes, array_fill($query$
        SELECT pg_catalog.to_jsonb(EXISTS (
            SELECT FROM pg_catalog.pg_locks AS l
            JOIN pg_catalog.pg_database AS d ON d.oid = l.database AND d.datname = pg_catalog.current_database()
            JOIN pg_catalog.pg_class AS c ON c.oid = l.relation AND c.relnamespace = to_regnamespace('retention_citus')
            WHERE l.pid IS NULL))
    $query$::text, ARRAY[cardinality(nodes)])) AS a
$$;

-- A writer whose commit a crash cut short has lost its lock on the table, and keeps only that on a shard. Its rows
-- could appear after a partition was counted, and before it is dropped.
CREATE OR REPLACE FUNCTION retention._refuse_prepared_writers(tables oid[])
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF EXISTS (
        SELECT FROM (
            SELECT retention._ask_nodes(array_agg(n.node), array_agg(format($query$
                SELECT pg_catalog.to_jsonb(EXISTS (
                    SELECT FROM pg_catalog.pg_locks AS l
                    JOIN pg_catalog.pg_database AS d ON d.oid = l.database AND d.datname = pg_catalog.current_database()
                    WHERE l.pid IS NULL AND l.mode = 'RowExclusiveLock' AND l.relation = ANY (%L::pg_catalog.regclass[])))
            $query$, n.names)))
            FROM (
                SELECT s.node, array_agg(s.name) AS names FROM retention._shards(retention._with_descendants(tables)) AS s
                WHERE s.node IS NOT NULL GROUP BY 1) AS n) AS a (is_locked)
        WHERE a.is_locked = 'true'
    ) THEN
        RAISE lock_not_available USING MESSAGE = 'a prepared transaction has written to a shard';
    END IF;
END
$$;

-- For whoever has closed the hold gate. Returns once no earlier batch can take a row any more, or fails.
CREATE OR REPLACE FUNCTION retention._settle_prepared_batches()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    nodes integer[];
BEGIN
    PERFORM 'PRAGMA:disable:check';
    -- An old snapshot could miss the record of a batch.
    nodes := CASE WHEN retention._has_one_snapshot() AND to_regclass('retention_citus.anchor') IS NOT NULL
        THEN ARRAY(SELECT n.groupid FROM pg_dist_node AS n WHERE n.isactive AND n.noderole = 'primary')
        ELSE ARRAY(SELECT DISTINCT u.node FROM retention._unsettled_batches() AS u) END;
    IF retention._has_prepared_batch(nodes) THEN
        PERFORM recover_prepared_transactions();
        IF retention._has_prepared_batch(nodes) THEN
            RAISE connection_failure USING MESSAGE = 'Citus could not finish it';
        END IF;
    END IF;
    DELETE FROM retention._prepared_batch WHERE NOT retention._has_one_snapshot();
EXCEPTION WHEN connection_failure THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'a batch may still be prepared on a Citus worker, and could yet remove rows',
        DETAIL = SQLERRM || '.',
        HINT = 'Bring that worker back or fail it over, and try again. retention.pause() stops further batches.';
END
$$;
