-- Reading a bounded part of each policy's table. Several policies share the facts, the planner's call and
-- the statement, since those cost more than reading a small table.

-- How long after it is due a purge may end before the policy counts as behind.
CREATE OR REPLACE FUNCTION retention._grace()
RETURNS interval
LANGUAGE sql STABLE
AS $$
    SELECT retention._setting('purge_interval')::interval / 2
        + CASE WHEN retention._setting('purge_window') IS NULL THEN interval '0' ELSE interval '1 day' END
$$;

-- A row or a purge is late once it is this old.
CREATE OR REPLACE FUNCTION retention._late_after()
RETURNS interval
LANGUAGE sql STABLE
AS $$
    SELECT retention._setting('purge_interval')::interval + retention._grace()
$$;

-- An interval under a second means "at every tick", and says nothing of how long a pause may last.
CREATE OR REPLACE FUNCTION retention._longest_pause()
RETURNS interval
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN retention._setting('purge_interval')::interval < '1 second' THEN interval '90 seconds'
        ELSE retention._late_after() END
$$;

-- The planner's Target for each policy.
CREATE OR REPLACE FUNCTION retention._sample_targets(policies retention._policy[], params jsonb, relation oid)
RETURNS SETOF jsonb
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    ours constant boolean := retention._oids_are_ours();
    moment constant timestamptz := params ->> 'as_of';
    block_size constant integer := current_setting('block_size');
BEGIN
    RETURN QUERY
    SELECT jsonb_build_object(
        'policy', retention._policy_facts(p, params, ours) || jsonb_build_object(
            'is_operator', has_type_privilege(t.author, 'retention._level_operator'::regtype, 'USAGE') IS TRUE,
            -- Nothing is locked here.
            'can_lock', false),
        'arguments', p.arguments, 'relation', relation::bigint,
        'blocks', coalesce((
            SELECT CASE WHEN retention._is_sharded(c.oid) OR c.relhassubclass OR relation IS NOT NULL
                THEN (SELECT sum(b) FROM unnest(retention._partition_blocks(c.oid)) AS b)
                ELSE pg_relation_size(c.oid) / block_size END
            FROM pg_class AS c WHERE c.oid = coalesce(relation, t.rel)), 0),
        'plan', NULL,
        'unpurged_seconds', greatest(extract(epoch FROM moment - retention._unpurged_since(s)), 0))
    FROM unnest(policies) AS p,
        LATERAL (SELECT to_regrole(quote_ident(p.author)), to_regclass(p.target) OFFSET 0) AS t (author, rel),
        LATERAL (SELECT * FROM retention._policy_state AS x WHERE x.policy = p.name OFFSET 0) AS s;
END
$$;

-- `tables` are those around all the policies. `relation` narrows a single policy to one partition. With a
-- `horizon`, only those rows count that were removable before it. `with_checks` also plans the purges' statements.
CREATE OR REPLACE FUNCTION retention._sample(
    policies retention._policy[], tables oid[], params jsonb, relation oid DEFAULT null, horizon bigint DEFAULT null,
    with_checks boolean DEFAULT false
)
RETURNS SETOF retention._probe
LANGUAGE plpgsql
AS $$
DECLARE
    -- As in the planner's BLOCKS_READ.
    blocks_read constant integer := 256;
    -- As if every kind were held, so that a subject which no longer fits shows before a hold needs it.
    facts constant jsonb := retention._facts_around(NULL, params || '{"any_hold": true}', tables);
    targets jsonb[];
    target jsonb;
    scan jsonb;
    answer jsonb;
BEGIN
    FOR target IN SELECT retention._sample_targets(policies, params, relation) LOOP
        IF (target -> 'blocks')::bigint > blocks_read THEN
            scan := retention._ask('monitor.ordered_scan', jsonb_build_object('facts', facts, 'target', target));
            target['plan'] := retention._plan_without_sort(scan -> 'context', scan ->> 'statement');
        END IF;
        targets := targets || target;
    END LOOP;
    answer := retention._ask('monitor.sample_queries', jsonb_build_object(
        'facts', facts, 'targets', coalesce(targets, '{}'), 'only_missed', horizon IS NOT NULL,
        'late_seconds', extract(epoch FROM retention._late_after()), 'with_checks', with_checks));
    PERFORM retention._command(c.context, string_agg('EXPLAIN ' || c.statement, '; '))
    FROM jsonb_to_recordset(answer -> 'checks') AS c (context jsonb, statement text) GROUP BY c.context;
    RETURN QUERY
    SELECT s.policy, found.overdue_by, s.is_exact,
        ARRAY(SELECT s.stalls[place + 1] FROM unnest(found.stalls) AS place WHERE place IS NOT NULL),
        s.is_checked, NULL::timestamptz, false, false, NULL::text
    FROM jsonb_to_recordset(answer -> 'samples')
        AS s (policy text, is_exact boolean, stalls retention.finding[], is_checked boolean)
    JOIN (
        SELECT r.* FROM jsonb_to_recordset(answer -> 'queries') AS q (context jsonb, statement text, held jsonb),
            retention._query(NULL::retention._sampled, q.context, q.statement,
                jsonb_build_object('horizon', horizon), retention._held_ids(q.held, params)) AS r
    ) AS found USING (policy);
END
$$;

-- A partition that ends at MAXVALUE is never dropped, and takes the rows that new partitions would.
CREATE OR REPLACE FUNCTION retention._endless_partition(policy retention._policy, partition oid)
RETURNS retention.finding
LANGUAGE sql STABLE
AS $$
    SELECT 'error', n.name,
        format('partition %s has no upper bound, so policy "%s" never removes its rows; attach it with a bound, '
            'or give it a delete policy', n.name, policy.name),
        format('SELECT retention.set_delete_policy(%L, %L, clock => %L, clock_unit => %L, time_zone => %L, '
            'keep_as_long_as => ARRAY[%L]);', policy.name || '_rows', n.name, policy.arguments ->> 'clock',
            policy.arguments ->> 'clock_unit',
            CASE WHEN policy.compiled #>> '{clock,type}' IN ('date', 'timestamp without time zone')
                OR policy.arguments ->> 'clock_unit' IN ('yyyymmdd', 'iso8601')
                THEN policy.arguments ->> 'time_zone' END,
            policy.name)
    FROM retention._partition_name(partition) AS n (name)
$$;

-- The expired partitions, the default one and one without an end, each as a table of its own.
CREATE OR REPLACE FUNCTION retention._sample_partitions(policy retention._policy, params jsonb, horizon bigint)
RETURNS retention._probe
LANGUAGE plpgsql
AS $$
DECLARE
    total retention._probe;
    p record;
    part retention._probe;
BEGIN
    total.overdue_by := '0';
    total.is_exact := true;
    FOR p IN
        SELECT * FROM retention._describe_partitions(policy, params) AS d
        WHERE d.is_expired OR d.expires_by_row OR (d.holds_cutoff AND d.drops_at IS NULL)
    LOOP
        -- They come oldest first.
        CONTINUE WHEN p.is_expired AND total.overdue_by > '0';
        SELECT * INTO part FROM retention._sample(ARRAY[policy],
            retention._tables_around_partitions(to_regclass(policy.target), ARRAY[p.oid]), params, p.oid, horizon);
        IF p.holds_cutoff AND NOT p.expires_by_row THEN
            total.stalls := total.stalls || ARRAY(SELECT retention._endless_partition(policy, p.oid)
                WHERE part.overdue_by > retention._late_after());
            CONTINUE;
        END IF;
        total.is_exact := total.is_exact AND part.is_exact;
        total.stalls := total.stalls || part.stalls;
        -- A partition's rows are not due before the partition is.
        total.overdue_by := greatest(total.overdue_by,
            least(coalesce(part.overdue_by, '0'),
                (params ->> 'as_of')::timestamptz - CASE WHEN p.is_expired THEN p.drops_at END));
    END LOOP;
    RETURN total;
END
$$;

CREATE OR REPLACE FUNCTION retention._sample_policy(
    policy retention._policy, params jsonb, horizon bigint DEFAULT null
)
RETURNS retention._probe
LANGUAGE plpgsql
AS $$
BEGIN
    IF policy.type = 'partition' THEN
        RETURN retention._sample_partitions(policy, params, horizon);
    END IF;
    RETURN retention._sample(
        ARRAY[policy], retention._tables_around(to_regclass(policy.target)), params, horizon => horizon);
END
$$;
