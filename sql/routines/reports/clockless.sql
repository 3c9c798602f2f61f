-- Whether most of a policy's rows lack a clock or a key. This is asked at its declaration, and after each purge
-- that may have met such rows. status shows the stored answer, and so reads no more rows for it.

-- The default partitions that have rows, and no delete policy of their own.
CREATE OR REPLACE FUNCTION retention._unowned_defaults(policy retention._policy)
RETURNS text[]
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN ARRAY(
        SELECT n.name FROM pg_partitioned_table AS k, retention._partition_name(k.partdefid) AS n (name)
        WHERE k.partstrat = 'r' AND k.partdefid <> 0
            AND to_regclass(policy.target) IN (SELECT a.relid FROM pg_partition_ancestors(k.partrelid) AS a)
            AND retention._total_blocks(k.partdefid) > 0
            AND NOT EXISTS (SELECT FROM retention._policy AS p WHERE p.target = n.name AND p.type = 'delete')
        ORDER BY n.name);
END
$$;

CREATE OR REPLACE FUNCTION retention._blocks_of(policy retention._policy)
RETURNS bigint
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN (
        SELECT coalesce(sum(b.blocks::bigint), 0)
        FROM jsonb_array_elements(retention._extent(to_regclass(policy.target)) -> 'blocks') AS b (blocks));
END
$$;

-- Whether there may be such rows, given that the last purge counted `no_clock`.
CREATE OR REPLACE FUNCTION retention._may_lack_clocks(policy retention._policy, no_clock bigint)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    -- As in the planner's SMALL_BLOCKS.
    counted_blocks constant integer := 1024;
    is_keyless text;
BEGIN
    IF no_clock IS DISTINCT FROM 0 THEN
        RETURN true;
    END IF;
    -- A purge does not count the rows that stay because their group or their rank is NULL.
    IF policy.compiled ?| '{group_by, order_by}' THEN
        SELECT string_agg(format('%I IS NULL', a.attname), ' OR ') INTO is_keyless
        FROM pg_attribute AS a, unnest('{group_by, per, order_by}'::text[]) AS argument
        WHERE a.attrelid = to_regclass(policy.target) AND NOT a.attnotnull AND policy.compiled -> argument ? a.attname;
    END IF;
    IF is_keyless IS NULL AND policy.arguments ->> 'only_if' IS NULL THEN
        RETURN false;
    END IF;
    -- In a larger table it counts a sample, which can miss all the rows that pass only_if.
    IF retention._blocks_of(policy) > counted_blocks THEN
        RETURN true;
    ELSIF is_keyless IS NULL THEN
        RETURN false;
    END IF;
    -- Reading a small table costs less than asking the planner.
    RETURN (SELECT retention._query(NULL::boolean, retention._partition_context(policy),
        format('SELECT EXISTS (SELECT FROM %s WHERE %s)', to_regclass(policy.target), is_keyless)));
EXCEPTION WHEN OTHERS THEN
    -- The search meets the same fault, and reports it.
    RETURN true;
END
$$;

-- The rows that the policy, as now declared, took from its own table after that moment.
CREATE OR REPLACE FUNCTION retention._removed_since(policy retention._policy, since timestamptz)
RETURNS numeric
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(sum(a.affected), 0) FROM retention._audit AS a
    WHERE a.policy = (_removed_since.policy).name AND a.target = (_removed_since.policy).target
        AND a.action IN ('delete', 'clear', 'drop_partition')
        AND a.purged_at >= greatest(since, (_removed_since.policy).changed_at)
$$;

-- Finds nothing if the look-ups behind the sample would cost more than `most_cost`, in the units of EXPLAIN.
-- Without that limit, it may read the whole table.
CREATE OR REPLACE FUNCTION retention._clock_stalls(policy retention._policy, params jsonb, most_cost real DEFAULT null)
RETURNS SETOF retention._found_stall
LANGUAGE plpgsql
AS $$
DECLARE
    blocks constant bigint := retention._blocks_of(policy);
    moment constant timestamptz := params ->> 'as_of';
    -- Rows without a clock are in the majority half a period after the application has stopped setting it.
    -- The other half can pass before the first of them would have been due.
    patience constant interval := greatest((moment - (params #>> ARRAY['cutoffs', policy.name])::timestamptz) / 2,
        retention._setting('purge_interval')::interval);
    places integer[];
    sure integer[];
    asked jsonb;
    held retention._ids[];
    counts jsonb;
BEGIN
    IF blocks > 0 THEN
        asked := retention._ask('monitor.clock_check', jsonb_build_object(
            'facts', retention._facts(policy, params), 'arguments', policy.arguments, 'blocks', blocks,
            'is_thorough', most_cost IS NULL,
            'defaults', CASE WHEN policy.type = 'partition' THEN retention._unowned_defaults(policy) ELSE '{}' END));
    END IF;
    IF asked IS NULL THEN
        RETURN;
    END IF;
    held := retention._held_ids(asked -> 'held', params);
    IF most_cost IS NOT NULL AND (asked -> 'looks_up')::boolean THEN
        PERFORM FROM retention._query(
            NULL::json, asked -> 'context', 'EXPLAIN (FORMAT JSON) ' || (asked ->> 'statement'), '{}', held) AS p (plan)
        WHERE (p.plan #>> '{0,Plan,Total Cost}')::real > most_cost;
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    -- On Citus there is a row for each shard.
    SELECT jsonb_object_agg(c.key, c.total) INTO counts FROM (
        SELECT e.key, sum(e.value::numeric) AS total
        FROM retention._query(NULL::jsonb, asked -> 'context', asked ->> 'statement', '{}', held) AS r (counted),
            jsonb_each(r.counted) AS e
        GROUP BY e.key) AS c;
    places := ARRAY(
        SELECT v.place FROM retention._query(
            NULL::integer, asked -> 'context', asked ->> 'verdict', counts || '{"removed": 0}') AS v (place)
        WHERE v.place IS NOT NULL);
    IF places = '{}' THEN
        RETURN;
    END IF;
    -- If they are in the majority only because the others have just gone, it is a stall once it has lasted.
    counts['removed'] := to_jsonb(retention._removed_since(policy, moment - patience));
    sure := ARRAY(SELECT retention._query(NULL::integer, asked -> 'context', asked ->> 'verdict', counts));
    RETURN QUERY
    SELECT _clock_stalls.policy.name, f.problem, f.target, f.fix, moment,
        CASE WHEN place = ANY (sure) THEN moment ELSE least(moment + patience, (
            SELECT s.late_at FROM retention._found_stall AS s WHERE s.policy = _clock_stalls.policy.name
                AND s.problem = f.problem AND s.found_at >= _clock_stalls.policy.changed_at)) END
    FROM unnest(places) AS place, jsonb_populate_record(NULL::retention.finding, asked -> 'findings' -> place) AS f;
END
$$;

-- As warnings of a declaration, each with its `stall`. Whatever cannot be told now is told by the first purge.
CREATE OR REPLACE FUNCTION retention._clock_warnings(policy retention._policy)
RETURNS jsonb
LANGUAGE plpgsql
SET lock_timeout = 0
SET jit = off
AS $$
DECLARE
    -- About a second's work. The index that would serve may not have been built yet.
    most_cost constant real := 100000;
BEGIN
    IF policy.type = 'partition' AND retention._unowned_defaults(policy) = '{}' THEN
        RETURN '[]';
    END IF;
    PERFORM retention._bound_lock_waits();
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object('message', f.problem, 'stall', f,
            'detail', 'retention.status shows the policy as behind.',
            'hint', 'retention.doctor() has a statement to start from.')
        FROM retention._clock_stalls(policy, retention._run_parameters(), most_cost) AS f
        WHERE f.late_at <= f.found_at));
EXCEPTION WHEN OTHERS THEN
    RETURN '[]';
END
$$;

-- They count until the policy is changed or a purge has finished, so status need not look for them before.
CREATE OR REPLACE FUNCTION retention._store_warned_stalls(policy retention._policy, warnings jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF warnings @? '$[*].stall' THEN
        INSERT INTO retention._found_stall
        SELECT _store_warned_stalls.policy.name, f.problem, f.target, f.fix, _store_warned_stalls.policy.changed_at, now()
        FROM jsonb_populate_recordset(NULL::retention.finding, jsonb_path_query_array(warnings, '$[*].stall')) AS f
        ON CONFLICT ON CONSTRAINT _found_stall_pkey DO UPDATE
        SET (target, fix, found_at, late_at) = (excluded.target, excluded.fix, excluded.found_at, excluded.late_at);
    END IF;
END
$$;
