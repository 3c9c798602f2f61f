-- A restore on Citus. An archive's shards lie beside those of its source, so a batch goes back on its own node,
-- by the routines of any restore. `given` is the planner's class RestoreFacts.

-- One of the policy's archive tables, if they are Citus tables.
CREATE OR REPLACE FUNCTION retention._sharded_archive(policy_name text)
RETURNS oid
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF NOT retention._has_citus() THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT min(t.archive) FROM retention._archive_tables() AS t
        WHERE t.policy = policy_name AND t.source IS NOT NULL AND retention._is_sharded(t.archive));
END
$$;

-- The table of which _shard_rel() names a shard. Any other OID stays as it is.
CREATE OR REPLACE FUNCTION retention._table_of(rel oid)
RETURNS oid
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    IF rel < retention._shard_rel(0) OR NOT retention._has_citus() THEN
        RETURN rel;
    END IF;
    RETURN coalesce((
        SELECT s.logicalrelid::oid FROM pg_dist_shard AS s
        WHERE s.shardid = rel::bigint - retention._shard_rel(0)::bigint), rel);
END
$$;

-- Citus numbers its placements, and a shard that moves gets a new number.
CREATE OR REPLACE FUNCTION retention._placement_ids(shard_ids bigint[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    PERFORM 'PRAGMA:disable:check';
    RETURN to_jsonb(ARRAY(SELECT p.placementid FROM pg_dist_placement AS p WHERE p.shardid = ANY (shard_ids)));
END
$$;

-- Brings the policies' sharded archives in step. False if that must be committed before their rows can be listed.
CREATE OR REPLACE FUNCTION retention._are_sharded_archives_ready(policies text[])
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._keep_in_step(t.stored, is_inline => false) FROM retention._archive_tables() AS t
    WHERE t.policy = ANY (ARRAY(SELECT p FROM unnest(policies) AS p WHERE retention._sharded_archive(p) IS NOT NULL));
    RETURN NOT retention._has_altered_sharded_archive();
END
$$;

-- Before a restore lists its rows. A move gives them new places, so it notes where the shards are.
CREATE OR REPLACE FUNCTION retention._prepare_restore_on_shards(own_run bigint, policies text[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    archives constant oid[] := array_remove(ARRAY(SELECT retention._sharded_archive(unnest(policies))), NULL);
BEGIN
    IF archives <> '{}' THEN
        PERFORM retention._keep_anchor(unnest(archives));
        UPDATE retention._run AS r SET terms = r.terms || jsonb_build_object(
            'placements', retention._placement_ids(ARRAY(SELECT s.shard_id FROM retention._shards(archives) AS s)))
        WHERE r.run_id = own_run;
    END IF;
END
$$;

-- What a worker needs, but for its task.
CREATE OR REPLACE FUNCTION retention._restore_request(given jsonb, rels oid[], tids tid[])
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT jsonb_build_object(
        'facts', given -> 'facts', 'restore', given - 'facts', 'erased', retention._erased_ids(),
        'rels', rels::text, 'tids', tids::text)
$$;

-- On a worker: the request in the terms of these shards.
CREATE OR REPLACE FUNCTION retention._restore_request_here(
    request jsonb, shards jsonb, OUT given jsonb, OUT rels oid[], OUT tids tid[]
)
LANGUAGE plpgsql
AS $$
BEGIN
    shards := retention._shards_here(shards);
    SELECT retention._exchanged((request ->> 'rels')::oid[], array_agg(s.rel), array_agg(s.shard_oid)) INTO rels
    FROM jsonb_to_recordset(shards) AS s (rel oid, shard_oid oid);
    tids := request ->> 'tids';
    given := retention._ask('citus.restore_on_shard', jsonb_build_object(
        'given', (request -> 'restore') || jsonb_build_object('facts', request -> 'facts'), 'shards', shards));
END
$$;

-- A reason can end in the name of a parent, and should name its table and not its shard.
CREATE OR REPLACE FUNCTION retention._sorted_for_coordinator(sorted retention._sorted_rows[], shards jsonb)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    WITH shard AS MATERIALIZED (
        SELECT * FROM jsonb_to_recordset(retention._shards_here(shards)) AS s (name text, shard_name text, rel oid, shard_oid oid)
    )
    SELECT to_jsonb(ARRAY(
        SELECT ROW(own.rel, coalesce(replace(s.reason, named.shard_name, named.name), s.reason), s.tids)::retention._sorted_rows
        FROM unnest(sorted) AS s JOIN shard AS own ON own.shard_oid = s.rel
        LEFT JOIN shard AS named ON right(s.reason, length(named.shard_name) + 1) = ' ' || named.shard_name))
$$;

-- On a worker, as part of the coordinator's transaction.
CREATE OR REPLACE FUNCTION retention._restore_on_shard(run retention._run, request jsonb, task jsonb)
RETURNS retention._shard_step
LANGUAGE plpgsql
AS $$
DECLARE
    here record;
    tried record;
BEGIN
    here := retention._restore_request_here(request, task -> 'shards');
    run.terms := run.terms || '{"is_on_shard": true, "shard": {"slots": []}}';
    tried := retention._put_back(
        run, here.given, request -> 'erased', (request ->> 'batch')::timestamptz, here.rels, here.tids);
    PERFORM retention._refuse_changes_by_function(task ->> 'shard_id')
    FROM unnest(tried.changes) AS c WHERE c.action = 'trigger';
    RETURN ROW(
        jsonb_build_object(
            'sorted', retention._sorted_for_coordinator(tried.sorted, task -> 'shards'), 'rejected', tried.rejected),
        retention._changes_for_coordinator(retention._tables_of_shards(task -> 'shards'), tried.changes));
END
$$;

-- Stands in for _put_back. The rows are on one slice. If that has moved or was split, none is touched.
-- `sorted` is NULL while its node has to wait.
CREATE OR REPLACE FUNCTION retention._put_back_on_shard(
    run retention._run, given jsonb, batch timestamptz, rels oid[], tids tid[],
    OUT sorted retention._sorted_rows[], OUT rejected integer, OUT changes retention._change[]
)
LANGUAGE plpgsql
AS $$
DECLARE
    archive constant oid := retention._sharded_archive(given ->> 'policy');
    tables constant oid[] := retention._sharded_among(given -> 'facts');
    shard jsonb;
    step retention._shard_step;
BEGIN
    SELECT '{}', 0 INTO sorted, rejected;
    SELECT w INTO shard FROM retention._shards(tables) AS s, jsonb_array_elements(retention._walked_shards(archive)) AS w
    WHERE retention._shard_rel(s.shard_id) = rels[1] AND w ->> 'slice' = s.slice;
    IF shard IS NULL THEN
        RETURN;
    END IF;
    PERFORM retention._fence_shards(tables, ARRAY[(shard -> 'shard_id')::bigint]);
    IF (run.terms -> 'placements' @> nullif(retention._placement_ids(ARRAY[(shard -> 'shard_id')::bigint]), '[]')) IS NOT TRUE
    THEN
        RETURN;
    ELSIF shard ->> 'obstacle' IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = shard ->> 'obstacle';
    END IF;
    step := (retention._step_on_nodes(retention._restore_request(given, rels, tids) || jsonb_build_object(
        'step', 'restore', 'run', run, 'batch', retention._utc_text(batch), 'settings', retention._settings_for_workers(),
        'tasks', retention._shard_tasks(archive, tables, jsonb_build_array(shard), jsonb_build_array(shard)))))[1];
    IF step.report ->> 'waits_for' IS NOT NULL THEN
        PERFORM retention._wait_for_workers(run, ARRAY[step.report]);
        sorted := NULL;
        RETURN;
    END IF;
    PERFORM retention._note_prepared_batch() WHERE step.changes IS NOT NULL;
    sorted := ARRAY(SELECT s FROM jsonb_populate_recordset(NULL::retention._sorted_rows, step.report -> 'sorted') AS s);
    rejected := step.report -> 'rejected';
    changes := step.changes;
END
$$;

-- On a worker: the rows of one slice that would have to stay in the archive, or the error that was met.
CREATE OR REPLACE FUNCTION retention._sort_out_on_shard(request jsonb, shards jsonb)
RETURNS jsonb
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
DECLARE
    here record;
    sorting record;
BEGIN
    PERFORM set_config('lock_timeout', request ->> 'lock_timeout', true);
    PERFORM retention._admit_author(r.role) FROM jsonb_object_keys(request #> '{facts,rights}') AS r (role);
    here := retention._restore_request_here(request, shards);
    sorting := retention._sorting(here.given, request -> 'erased', NULL, here.rels, here.tids);
    RETURN jsonb_build_object('code', NULL, 'sorted', retention._sorted_for_coordinator(
        (retention._sort_out(sorting.query, sorting.erased, here.rels, here.tids)).staying, shards));
EXCEPTION WHEN OTHERS THEN
    RETURN jsonb_build_object('code', SQLSTATE, 'message', SQLERRM);
END
$$;

-- Stands in for _sort_out in a dry run, which has the rows of all slices and of other policies too.
CREATE OR REPLACE FUNCTION retention._sort_out_on_shards(
    given jsonb, INOUT rels oid[], INOUT tids tid[], OUT staying retention._sorted_rows[]
)
LANGUAGE plpgsql
AS $$
DECLARE
    archive constant oid := retention._sharded_archive(given ->> 'policy');
    tables constant oid[] := retention._sharded_among(given -> 'facts');
    slice record;
    answer jsonb;
BEGIN
    staying := '{}';
    FOR slice IN
        WITH listed AS MATERIALIZED (
            SELECT r.rel, array_agg(r.tid) AS tids FROM unnest(rels, tids) AS r (rel, tid) GROUP BY 1
        )
        SELECT s.node, retention._shards_beside(archive, tables, s.slice) AS shards,
            array_agg(l.rel) AS rels, array_agg(t.tid) AS tids
        FROM retention._shards(ARRAY[archive]) AS own JOIN retention._shards(tables) AS s USING (colocation, slice)
        JOIN listed AS l ON l.rel = retention._shard_rel(s.shard_id), unnest(l.tids) AS t (tid) GROUP BY s.node, s.slice
    LOOP
        answer := retention._ask_nodes(ARRAY[slice.node], ARRAY[format('SELECT retention._sort_out_on_shard(%L, %L)',
            retention._restore_request(given, slice.rels, slice.tids)
                || jsonb_build_object('lock_timeout', current_setting('lock_timeout')), slice.shards)]);
        IF answer ->> 'code' IS NOT NULL THEN
            RAISE USING ERRCODE = answer ->> 'code', MESSAGE = answer ->> 'message';
        END IF;
        staying := staying || ARRAY(SELECT s FROM jsonb_populate_recordset(NULL::retention._sorted_rows, answer -> 'sorted') AS s);
    END LOOP;
    SELECT array_agg(r.rel), array_agg(r.tid) INTO rels, tids FROM (
        SELECT * FROM unnest(rels, tids) EXCEPT SELECT s.rel, unnest(s.tids) FROM unnest(staying) AS s) AS r (rel, tid);
END
$$;
