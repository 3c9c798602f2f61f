-- A worker's half of a batch: an ordinary step of an ordinary walk, over one shard. The worker has no declarations
-- and no holds. It is sent them, and they are kept under "shard" in the run's parameters, where _facts(),
-- _held_ids_of() and _record_batch() look first.

-- For _held_ids_of(). What was not sent is asked for, and the next round brings it.
CREATE OR REPLACE FUNCTION retention._held_ids_sent(sent jsonb, slots jsonb)
RETURNS retention._ids[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    known constant jsonb[] := ARRAY(SELECT jsonb_array_elements(sent -> 'slots'));
BEGIN
    IF NOT ARRAY(SELECT jsonb_array_elements(slots)) <@ known THEN
        RAISE SQLSTATE '@answered@' USING MESSAGE = slots;
    END IF;
    RETURN ARRAY(
        SELECT ROW(
            CASE s.slot ->> 'field' WHEN 'uuids' THEN h.ids::uuid[] END,
            CASE s.slot ->> 'field' WHEN 'bigints' THEN h.ids::bigint[] END,
            CASE s.slot ->> 'field' WHEN 'texts' THEN h.ids::text[] END)::retention._ids
        FROM jsonb_array_elements(slots) AS s (slot),
            LATERAL (SELECT sent -> 'held' ->> (array_position(known, s.slot) - 1)) AS h (ids));
END
$$;

-- The audit names tables, not shards. `tables` has the table of each shard.
CREATE OR REPLACE FUNCTION retention._changes_for_coordinator(tables jsonb, changes retention._change[])
RETURNS retention._change[]
LANGUAGE plpgsql IMMUTABLE
AS $$
DECLARE
    change retention._change;
BEGIN
    FOR n IN 1..coalesce(cardinality(changes), 0) LOOP
        change := changes[n];
        change.target := coalesce(tables ->> change.target, change.target);
        changes[n] := change;
    END LOOP;
    RETURN changes;
END
$$;

-- For _record_batch().
CREATE OR REPLACE FUNCTION retention._keep_for_coordinator(sent jsonb, changes retention._change[])
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    INSERT INTO retention._shard_changes
    SELECT retention._changes_for_coordinator(sent -> 'tables', changes) WHERE cardinality(changes) > 0;
END
$$;

-- Citus makes every role on every node, but our levels and runners are the coordinator's alone.
CREATE OR REPLACE FUNCTION retention._admit_author(author name)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT (retention._has_runner(author) AND has_function_privilege(author, 'retention._abort_batch'::regproc, 'EXECUTE'))
    THEN
        PERFORM pg_advisory_xact_lock(1919251558, hashtext('retention_runner'));
        PERFORM retention._make_runner(author);
        EXECUTE format('GRANT USAGE ON SCHEMA retention TO %I', author);
        EXECUTE format('GRANT EXECUTE ON FUNCTION retention._abort_batch, retention._abort_at_pinned_row, '
            'retention._runs_free_of_holds TO %I', author);
    END IF;
END
$$;

-- The few settings that a batch reads are kept as the coordinator has them.
CREATE OR REPLACE FUNCTION retention._follow_settings(settings jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    wanted record;
BEGIN
    FOR wanted IN
        SELECT * FROM jsonb_each_text(settings) AS s WHERE s.value IS DISTINCT FROM retention._setting(s.key) ORDER BY 1
    LOOP
        DELETE FROM retention._setting AS s WHERE s.name = wanted.key;
        INSERT INTO retention._setting SELECT wanted.key, wanted.value WHERE wanted.value IS NOT NULL
        ON CONFLICT DO NOTHING;
    END LOOP;
END
$$;

-- No hold is known here for the tables that a function may have reached.
CREATE OR REPLACE FUNCTION retention._refuse_changes_by_function(shard text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE feature_not_supported USING
        MESSAGE = format('a function changed rows during a batch on shard %s', shard),
        HINT = 'On a Citus table, use only expressions that change nothing.';
END
$$;

-- The planner's class Report for a step that was taken, with its changes and the rows that the walk has left.
CREATE OR REPLACE FUNCTION retention._report_step(policy retention._policy, turn retention._turn, tables jsonb)
RETURNS retention._shard_step
LANGUAGE plpgsql
AS $$
DECLARE
    reported constant jsonb := retention._ask(
        'citus.for_coordinator', jsonb_build_object('cursor', turn.cursor, 'tables', tables));
    changes retention._change[];
    left_rows jsonb;
BEGIN
    DELETE FROM retention._shard_changes AS s RETURNING s.changes[:] INTO changes;
    PERFORM retention._refuse_changes_by_function(policy.target)
    WHERE (reported -> 'has_side_effects')::boolean
        OR EXISTS (SELECT FROM generate_subscripts(changes, 1) AS n WHERE (changes[n]).action = 'trigger');
    IF turn.next_step = 'close' THEN
        WITH gone AS (DELETE FROM retention._left_row AS l WHERE l.policy = (_report_step.policy).name RETURNING *)
        SELECT jsonb_agg(to_jsonb(g) || jsonb_build_object('cause', format('%s in shard %s', g.cause, g.rel::regclass)))
        INTO left_rows FROM gone AS g WHERE g.seen_at >= turn.lap_began;
    END IF;
    RETURN ROW(jsonb_build_object(
        'cursor', reported -> 'cursor', 'affected', turn.affected, 'wait_seconds', turn.wait_seconds,
        'left', coalesce(left_rows, '[]')), changes);
END
$$;

-- The planner's class ShardOfTable, for what _shards_beside() gave on the coordinator.
CREATE OR REPLACE FUNCTION retention._shards_here(shards jsonb)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_agg(s || jsonb_build_object('shard_oid', (s ->> 'shard_name')::regclass::oid::bigint))
    FROM jsonb_array_elements(shards) AS s
$$;

CREATE OR REPLACE FUNCTION retention._tables_of_shards(shards jsonb)
RETURNS jsonb
LANGUAGE sql IMMUTABLE
AS $$
    SELECT jsonb_object_agg(s ->> 'shard_name', s -> 'name') FROM jsonb_array_elements(shards) AS s
$$;

-- `idle` is the report of a step that does nothing.
CREATE OR REPLACE FUNCTION retention._walk_on_shard(run retention._run, request jsonb, task jsonb, idle jsonb)
RETURNS retention._shard_step
LANGUAGE plpgsql
AS $$
DECLARE
    tables constant jsonb := retention._tables_of_shards(task -> 'shards');
    here constant jsonb := retention._ask('citus.on_shard', jsonb_build_object(
        'facts', request -> 'facts', 'cursor', task -> 'cursor', 'now', retention._utc_text(clock_timestamp()),
        'shards', retention._shards_here(task -> 'shards')));
    policy retention._policy := jsonb_populate_record(NULL::retention._policy, request -> 'policy');
    turn retention._turn;
BEGIN
    run.terms := run.terms || jsonb_build_object('horizon', idle -> 'horizon', 'is_on_shard', true, 'shard', jsonb_build_object(
        'facts', here -> 'facts', 'tables', tables, 'slots', request -> 'slots', 'held', request -> 'held'));
    -- Under a name of its own, the walk shares nothing with a policy of this node. Without arguments, the unit of
    -- its clock is not judged again on one shard's rows.
    policy.name := format('%s on shard %s', policy.name, task -> 'shard_id');
    policy.target := here #>> '{facts,policy,table,name}';
    policy.arguments := '{}';
    turn := retention._row_step(run, policy, retention._as_turn(here -> 'turn'), (here #>> '{facts,relation}')::oid);
    RETURN retention._report_step(policy, turn, tables);
END
$$;

-- Takes the step that the coordinator's request has for this row of the anchor.
CREATE OR REPLACE FUNCTION retention._step_on_shard(request_text text, key oid)
RETURNS retention._shard_step
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    request constant jsonb := request_text::jsonb;
    task constant jsonb := request -> 'tasks' -> key::text;
    run constant retention._run := jsonb_populate_record(NULL::retention._run, request -> 'run');
    idle constant jsonb := jsonb_build_object(
        'shard_id', task -> 'shard_id', 'horizon', coalesce((task ->> 'horizon')::bigint, retention._xmin_horizon()),
        'cursor', task -> 'cursor', 'affected', 0, 'wait_seconds', 0, 'waits_for', NULL,
        'lacks', '[]'::jsonb, 'left', '[]'::jsonb);
    lag text;
    step retention._shard_step;
BEGIN
    -- The anchor's shards can move too. The node that a shard has left keeps a dead copy of it for a while.
    PERFORM retention._abort_batch('@table_busy@') WHERE retention._own_node() <> (task -> 'node')::integer;
    PERFORM set_config('lock_timeout',
        ceil(1000 * extract(epoch FROM (request #>> '{settings,lock_timeout}')::interval))::text, true);
    PERFORM retention._follow_settings(request -> 'settings');
    -- The WAL is written here, so it is this node's replicas and archiver that can fall behind.
    lag := coalesce(retention._lagging_replica(), retention._lagging_archive(run));
    IF lag IS NOT NULL THEN
        RETURN ROW(idle || jsonb_build_object('waits_for', lag, 'node', task -> 'node'), NULL::retention._change[]);
    END IF;
    PERFORM retention._admit_author(r.role) FROM jsonb_object_keys(request #> '{facts,rights}') AS r (role);
    step := CASE WHEN request ->> 'step' = 'restore' THEN retention._restore_on_shard(run, request, task)
        ELSE retention._walk_on_shard(run, request, task, idle) END;
    step.report := idle || step.report;
    RETURN step;
EXCEPTION WHEN SQLSTATE '@answered@' THEN
    RETURN ROW(idle || jsonb_build_object('lacks', SQLERRM::jsonb), NULL::retention._change[]);
END
$$;
