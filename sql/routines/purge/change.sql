-- The statement of a batch that changes rows. Rows that were counted ahead of it must be as many as
-- really went, or the batch is taken back as miscounted.

-- Includes earlier transactions of this session, so only a difference means anything. NULL if the
-- server keeps no statistics.
CREATE OR REPLACE FUNCTION retention._deleted_so_far(tables jsonb)
RETURNS bigint
LANGUAGE sql
AS $$
    SELECT sum(pg_stat_get_xact_tuples_deleted(t.member::oid))::bigint
    FROM jsonb_array_elements_text(tables) AS t (member) WHERE current_setting('track_counts')::boolean
$$;

-- For a statement that returns what it did, or what the foreign keys do when it ends.
CREATE OR REPLACE FUNCTION retention._change_reporting(
    batch retention._batch, inputs jsonb, held retention._ids[], picked retention._picked
)
RETURNS retention._change[]
LANGUAGE plpgsql
AS $$
DECLARE
    before constant jsonb := (
        SELECT jsonb_object_agg(k.key, retention._deleted_so_far(k.value))
        FROM jsonb_each(batch.left_to_keys) AS k);
    changes retention._change[];
BEGIN
    changes := ARRAY(SELECT c FROM retention._execute(
        NULL::retention._change, batch.context, batch.change, inputs, held,
        picked.rels, picked.tids) AS c);
    PERFORM retention._abort_batch('@miscounted@') FROM jsonb_each(batch.left_to_keys) AS k
    WHERE retention._deleted_so_far(k.value) - (before ->> k.key)::bigint IS DISTINCT FROM (
        SELECT coalesce(sum(c.affected), 0) FROM unnest(changes) AS c WHERE c.target = k.key);
    RETURN changes;
END
$$;

-- For a statement that gives only its row count, after any listing of its rows.
CREATE OR REPLACE FUNCTION retention._change_counting(
    batch retention._batch, inputs jsonb, held retention._ids[], picked retention._picked
)
RETURNS retention._change[]
LANGUAGE plpgsql
AS $$
DECLARE
    changes retention._change[];
    listed bigint;
    changed bigint;
BEGIN
    IF batch.listing IS NOT NULL THEN
        inputs['settled'] := to_jsonb(pg_snapshot_xmin(pg_current_snapshot()));
    END IF;
    IF batch.listing IS NOT NULL AND batch.row_count_is IS NOT NULL THEN
        -- The listing is the copy to an archive, and gives only its row count too.
        listed := retention._execute(changed, batch.context, batch.listing, inputs, held, returns_rows => false);
    ELSIF batch.listing IS NOT NULL THEN
        changes := ARRAY(
            SELECT c FROM retention._execute(NULL::retention._change, batch.context, batch.listing, inputs, held) AS c);
        -- Unlike unnest, subscripts make no copy of the ids.
        listed := (SELECT coalesce(sum((changes[n]).affected), 0) FROM generate_subscripts(changes, 1) AS n);
    END IF;
    IF listed = 0 THEN
        RETURN '{}';
    END IF;
    changed := retention._execute(
        changed, batch.context, batch.change, inputs, held, picked.rels, picked.tids,
        returns_rows => false);
    IF changed <> listed THEN
        PERFORM retention._abort_batch('@miscounted@');
    ELSIF changed = 0 THEN
        RETURN '{}';
    ELSIF changes IS NULL THEN
        changes := ARRAY[jsonb_populate_record(
            NULL::retention._change, batch.row_count_is || jsonb_build_object('affected', changed))];
    END IF;
    RETURN changes;
END
$$;
