-- The coordinator's half of a batch on a distributed table. It has passed the hold gate, and has the holds, the
-- cursors and the audit. The planner's citus/walk.py says which shards take a step.

-- The planner's class Shard, for each shard of a table.
CREATE OR REPLACE FUNCTION retention._walked_shards(walked oid)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT jsonb_agg(jsonb_build_object(
        'shard_id', s.shard_id, 'node', s.node, 'slice', s.slice, 'key', a.key,
        'obstacle', CASE WHEN a.key IS NULL THEN format(
            'shard %s is on a Citus node that is inactive, or that should have no shards', s.shard_id) END
    ) ORDER BY s.shard_id)
    FROM retention._shards(ARRAY[walked]) AS s LEFT JOIN retention._anchor_keys() AS a USING (node)
$$;

-- Keeps the tables distributed as they are, and these shards where they are, until we commit. A move copies
-- a shard, so a row that was deleted behind its back would return.
CREATE OR REPLACE FUNCTION retention._fence_shards(tables oid[], shard_ids bigint[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    share_lock constant integer := 5;
BEGIN
    PERFORM 'PRAGMA:disable:check';
    EXECUTE format('LOCK TABLE ONLY %s IN ROW EXCLUSIVE MODE', array_to_string(tables::regclass[], ', ONLY '));
    PERFORM lock_shard_metadata(share_lock, shard_ids);
END
$$;

-- The shard of each table that lies beside this slice of `walked`.
CREATE OR REPLACE FUNCTION retention._shards_beside(walked oid, tables oid[], slice text)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT jsonb_agg(jsonb_build_object(
        'oid', b.rel::bigint, 'name', b.rel::regclass::text, 'shard_name', b.name, 'is_whole', b.slice = '',
        'rel', retention._shard_rel(b.shard_id)::bigint))
    FROM retention._shards(tables, ARRAY[slice]) AS b
    WHERE b.node IS NULL OR to_jsonb(b.colocation) = (SELECT retention._placements(ARRAY[walked]) #> ARRAY[walked::text, 'group'])
$$;

-- Each walk with its shards, by its node's key in the anchor.
CREATE OR REPLACE FUNCTION retention._shard_tasks(walked oid, tables oid[], shards jsonb, walks jsonb)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT jsonb_object_agg(s.key, w.walk || jsonb_build_object('shards', retention._shards_beside(walked, tables, s.slice)))
    FROM jsonb_array_elements(walks) AS w (walk)
    JOIN jsonb_to_recordset(shards) AS s (shard_id bigint, slice text, key integer)
        ON s.shard_id = (w.walk -> 'shard_id')::bigint
$$;

CREATE OR REPLACE FUNCTION retention._settings_for_workers()
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_object_agg(s, retention._setting(s)) FROM unnest(
        '{lock_timeout, batch_target, max_rows_per_second, max_replica_lag, max_archive_lag, ignored_replicas}'::text[]) AS s
$$;

-- Shows in the run what a worker is waiting for, if any is. Returns the seconds to sleep: none while another works.
CREATE OR REPLACE FUNCTION retention._wait_for_workers(run retention._run, reports jsonb[])
RETURNS double precision
LANGUAGE plpgsql
AS $$
DECLARE
    reason text;
BEGIN
    SELECT min(format('on Citus node %s, %s', retention._node_name((r -> 'node')::integer), r ->> 'waits_for'))
    INTO reason FROM unnest(reports) AS r WHERE r ->> 'waits_for' IS NOT NULL;
    IF reason IS NULL THEN
        RETURN 0;
    ELSIF run.waiting_for IS DISTINCT FROM reason THEN
        RAISE NOTICE 'waiting: %', reason;
    END IF;
    UPDATE retention._run AS r SET waiting_for = reason WHERE r.run_id = run.run_id;
    RETURN CASE WHEN EXISTS (SELECT FROM unnest(reports) AS r WHERE r ->> 'waits_for' IS NULL) THEN 0
        ELSE greatest(least(1, extract(epoch FROM run.deadline - clock_timestamp())), 0) END;
END
$$;

-- The tables of the facts, those that their subqueries read, and the archives, as far as Citus has them.
CREATE OR REPLACE FUNCTION retention._sharded_among(facts jsonb)
RETURNS oid[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(SELECT jsonb_object_keys(retention._placements(ARRAY(
        SELECT jsonb_path_query(facts, '$.tables[*].oid')::bigint::oid
        UNION
        SELECT to_regclass(r #>> '{}') FROM jsonb_path_query(facts, 'strict $.**.reads[*]', silent => true) AS r
        UNION
        SELECT to_regclass(r #>> '{}') FROM jsonb_path_query(facts, '$.policy.archive.tables[*].name') AS r)))::oid)
$$;

-- Audits what one worker did, and keeps the rows that it had to leave.
CREATE OR REPLACE FUNCTION retention._record_report(
    run retention._run, policy retention._policy, relation oid, facts jsonb, fingerprint numeric,
    step retention._shard_step
)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._record_batch(run, policy, relation, facts, fingerprint, coalesce(step.changes, '{}'));
    PERFORM retention._note_left_row(policy.name, retention._shard_rel((step.report -> 'shard_id')::bigint),
        l.tid, l.row_xmin, l.reason, l.cause, l.statement_timeout)
    FROM jsonb_populate_recordset(NULL::retention._left_row, step.report -> 'left') AS l;
END
$$;

-- Stands in for _row_step. If it fails, the workers' part is rolled back with ours.
CREATE OR REPLACE FUNCTION retention._round(
    run retention._run, policy retention._policy, turn retention._turn, relation oid
)
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    walked constant oid := coalesce(relation, to_regclass(policy.target));
    facts jsonb;
    fingerprint numeric;
    shards jsonb;
    round jsonb;
    tables oid[];
    step retention._shard_step;
    reports jsonb[] := '{}';
BEGIN
    PERFORM retention._assert_archives_beside(policy.name);
    -- Workers cannot use an altered archive or a new anchor until that is committed, so this step ends here.
    IF retention._has_altered_sharded_archive() OR NOT retention._keep_anchor(walked) THEN
        turn.affected := 0;
        RETURN turn;
    ELSIF turn.needs_survey THEN
        -- A worker would fail on a table that it lacks, but could not say why.
        PERFORM retention._sharded_tables_in(s.statement, s.context #> '{shards,reads}')
        FROM retention._sample_statements(policy, run.terms, reads_ahead => false) AS s WHERE s.step <> 'lock_tables';
        PERFORM retention._assert_unit_fits(policy, run.terms, relation);
        PERFORM retention._forget_settled_batches();
    END IF;
    SELECT f.facts, retention._fingerprint(f.facts) INTO facts, fingerprint
    FROM retention._facts(policy, run.terms, relation) AS f (facts);
    shards := retention._walked_shards(walked);
    round := retention._ask('citus.next_round', jsonb_build_object('cursor', turn.cursor, 'shards', shards));
    IF round -> 'walks' <> '[]' THEN
        tables := retention._sharded_among(facts);
        PERFORM retention._fence_shards(tables, ARRAY(SELECT jsonb_path_query(round, '$.walks[*].shard_id')::bigint));
        IF retention._walked_shards(walked) IS DISTINCT FROM shards THEN
            PERFORM retention._abort_batch('@table_busy@');
        END IF;
        FOREACH step IN ARRAY retention._step_on_nodes(jsonb_build_object(
            'step', 'walk', 'run', run, 'policy', policy, 'facts', facts,
            'tasks', retention._shard_tasks(walked, tables, shards, round -> 'walks'),
            'slots', round -> 'held', 'held', ARRAY(
                SELECT coalesce(h.uuids::text, h.bigints::text, h.texts::text)
                FROM unnest(retention._held_ids_of(run, round -> 'held')) AS h),
            'settings', retention._settings_for_workers()))
        LOOP
            PERFORM retention._record_report(run, policy, relation, facts, fingerprint, step);
            reports := reports || (step.report - 'left');
        END LOOP;
        PERFORM retention._note_prepared_batch() WHERE to_jsonb(reports) @? '$[*] ? (@.affected > 0)';
    END IF;
    turn := retention._as_turn(retention._ask('citus.after_round',
        jsonb_build_object('cursor', round -> 'cursor', 'shards', shards, 'reports', reports)));
    turn.wait_seconds := greatest(turn.wait_seconds, retention._wait_for_workers(run, reports));
    RETURN turn;
EXCEPTION WHEN SQLSTATE '@table_busy@' THEN
    RAISE lock_not_available USING MESSAGE = 'a table was changed, or a shard was moved, during the batch';
END
$$;
