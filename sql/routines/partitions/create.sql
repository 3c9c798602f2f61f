-- Creating the partitions that are missing. Nothing here destroys, so a pause does not apply.

-- While we wait for a strong lock, everyone who wants that table waits behind us.
CREATE OR REPLACE FUNCTION retention._partition_lock_wait()
RETURNS interval
LANGUAGE sql IMMUTABLE
AS $$ SELECT interval '50 milliseconds' $$;

-- How often a partition's locks are tried before its work is deferred.
CREATE OR REPLACE FUNCTION retention._partition_attempts()
RETURNS integer
LANGUAGE sql
AS $$ SELECT retention._ask('purge.most_attempts', '{}')::integer $$;

CREATE OR REPLACE FUNCTION retention._partition_context(policy retention._policy)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$ SELECT jsonb_build_object('role', policy.author, 'search_path', policy.search_path) $$;

-- `resume_after` is NULL once nothing more can be done; `deferred` says that a lock was not to be had.
CREATE OR REPLACE FUNCTION retention._create_missing(
    policy retention._policy, max_moved bigint, at_most interval,
    INOUT resume_after timestamptz, OUT deferred boolean, OUT problems text[]
)
LANGUAGE plpgsql
SET lock_timeout = 0
SET timezone = 'UTC'
AS $$
DECLARE
    context constant jsonb := retention._partition_context(policy);
    question jsonb;
    parent jsonb;
    new_partition jsonb;
    obstacle text;
    began_at timestamptz;
BEGIN
    PERFORM retention._bound_lock_waits();
    PERFORM retention._assert_rotatable(policy);
    deferred := true;
    -- Shuts out other creators, and no reader or writer. The bounds are read after it.
    IF NOT retention._try_lock(context, 'ONLY ' || policy.target, 'SHARE UPDATE EXCLUSIVE') THEN
        RETURN;
    END IF;
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    question := jsonb_build_object('table', retention._partition_layout(policy), 'now', retention._microseconds(now()));
    parent := retention._parent_template(to_regclass(policy.target), policy.author);
    question := question || jsonb_build_object('parent', parent, 'model',
        retention._sibling_template(retention._ask('partitions.template_partition', question)::bigint::oid));
    FOR new_partition IN SELECT jsonb_array_elements(retention._ask('partitions.create_statements', question)) LOOP
        CONTINUE WHEN (new_partition ->> 'starts_at')::timestamptz <= resume_after;
        began_at := coalesce(began_at, clock_timestamp());
        BEGIN
            obstacle := retention._create_partition(context, parent, new_partition, max_moved);
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            RETURN;
        END;
        IF obstacle IS NOT NULL THEN
            problems := problems || format('partition %s was not created: %s', new_partition ->> 'label', obstacle);
        END IF;
        resume_after := new_partition ->> 'starts_at';
        IF clock_timestamp() - began_at > at_most THEN
            deferred := false;
            RETURN;
        END IF;
    END LOOP;
    resume_after := NULL;
    deferred := false;
END
$$;

CREATE OR REPLACE FUNCTION retention._try_lock(context jsonb, tables text, lock_mode text)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._command(context, format('LOCK TABLE %s IN %s MODE', tables, lock_mode));
    RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN false;
END
$$;

-- Returns what stands in the way, or NULL when the partition is there.
CREATE OR REPLACE FUNCTION retention._create_partition(
    context jsonb, parent jsonb, new_partition jsonb, max_moved bigint
)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    obstacle text;
BEGIN
    IF parent ->> 'default' IS NULL THEN
        PERFORM retention._command(context, concat_ws('; ', new_partition ->> 'create', new_partition ->> 'attach'));
    ELSE
        obstacle := retention._create_beside_default(context, parent, new_partition, max_moved);
    END IF;
    IF obstacle IS NULL AND parent ->> 'replica_identity' = 'i' THEN
        PERFORM retention._command(context, coalesce(retention._replica_index_ddl(
            (parent ->> 'name')::regclass, (new_partition ->> 'name')::regclass), ''));
    END IF;
    RETURN obstacle;
END
$$;

-- The policies whose tables lack a partition, or cannot be read: one pass over the catalog for all.
CREATE OR REPLACE FUNCTION retention._policies_lacking_partitions(policies text[])
RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
DECLARE
    unknown text;
    layouts jsonb;
    unreadable text[];
BEGIN
    SELECT named INTO unknown FROM unnest(policies) AS named
    WHERE NOT EXISTS (SELECT FROM retention._policy AS p WHERE p.name = named AND p.type = 'partition');
    IF FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('partition policy "%s" does not exist', unknown),
            HINT = 'See the view retention.policies.';
    END IF;
    SELECT coalesce(jsonb_agg(layout ORDER BY p.name) FILTER (WHERE layout IS NOT NULL), '[]'),
        array_agg(p.name) FILTER (WHERE layout IS NULL)
    INTO layouts, unreadable
    FROM retention._policy AS p, retention._partition_layout(p) AS layout
    WHERE p.type = 'partition' AND (policies IS NULL OR p.name = ANY (policies))
        AND NOT retention._is_of_dropped_tenant(p.target, p.target_oid);
    RETURN ARRAY(SELECT jsonb_array_elements_text(retention._ask('partitions.lacking_partitions',
        jsonb_build_object('tables', layouts, 'now', retention._microseconds(now()))))) || unreadable;
END
$$;

-- One transaction's worth of creation for one policy. A failure is returned, so that the others go on.
CREATE OR REPLACE FUNCTION retention._create_partitions_step(
    policy_name text, max_moved bigint, INOUT resume_after timestamptz, INOUT attempts integer,
    OUT is_done boolean, OUT wait_seconds double precision, OUT problems text[]
)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    policy retention._policy;
    step record;
BEGIN
    is_done := true;
    SELECT * INTO policy FROM retention._policy AS p WHERE p.name = policy_name AND p.type = 'partition';
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- Locks on a default partition and on the tables of foreign keys last until the commit.
    step := retention._create_missing(policy, max_moved, retention._partition_lock_wait(), resume_after);
    resume_after := step.resume_after;
    problems := step.problems;
    attempts := CASE WHEN step.deferred THEN attempts + 1 ELSE 0 END;
    wait_seconds := CASE WHEN step.deferred
        THEN retention._ask('purge.back_off', jsonb_build_object('attempts', attempts))::float8 ELSE 0 END;
    IF wait_seconds IS NOT NULL THEN
        is_done := NOT step.deferred AND resume_after IS NULL;
    ELSIF retention._ask('partitions.time_covered', jsonb_build_object(
        'table', retention._required_layout(policy), 'now', retention._microseconds(now()))) -> 'running_out' THEN
        problems := array_append(problems,
            'partitions are running out, and another transaction holds a lock that creating them needs');
    ELSE
        PERFORM retention._warn_creation_deferred(policy);
    END IF;
EXCEPTION WHEN OTHERS THEN
    is_done := true;
    problems := ARRAY[SQLERRM];
END
$$;

CREATE OR REPLACE FUNCTION retention._warn_creation_deferred(policy retention._policy)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE WARNING USING
        ERRCODE = 'lock_not_available',
        MESSAGE = format('%s: creating partitions was deferred', policy.name),
        DETAIL = format('Another transaction holds a lock on %s, on its default partition or on a table linked to it.',
            policy.target),
        HINT = 'The next retention.create_partitions() or retention.maintain() tries again.';
END
$$;

CREATE OR REPLACE PROCEDURE retention._create_partitions_quietly(
    INOUT problems text[], policies text[] DEFAULT null, max_moved bigint DEFAULT null
)
LANGUAGE plpgsql
AS $$
DECLARE
    policy_name text;
    problem text;
    step record;
BEGIN
    problems := coalesce(problems, '{}');
    FOREACH policy_name IN ARRAY retention._policies_lacking_partitions(policies) LOOP
        SELECT NULL::timestamptz AS resume_after, 0 AS attempts INTO step;
        LOOP
            COMMIT;
            SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
            SELECT * INTO step
            FROM retention._create_partitions_step(policy_name, max_moved, step.resume_after, step.attempts);
            COMMIT;
            FOREACH problem IN ARRAY coalesce(step.problems, '{}') LOOP
                problems := problems || pg_catalog.format('%s: %s', policy_name, problem);
            END LOOP;
            EXIT WHEN step.is_done;
            PERFORM pg_catalog.pg_sleep(step.wait_seconds);
        END LOOP;
    END LOOP;
END
$$;

CREATE OR REPLACE PROCEDURE retention.create_partitions(policies text[] DEFAULT null, max_moved bigint DEFAULT null)
LANGUAGE plpgsql
AS $$
DECLARE
    problems text[];
BEGIN
    IF max_moved < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'max_moved must not be negative';
    END IF;
    CALL retention._assert_can_commit();
    CALL retention._create_partitions_quietly(problems, policies, max_moved);
    IF cardinality(problems) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('could not create every partition: %s', problems[1]),
            DETAIL = array_to_string(problems[2:] || 'All other partitions were created.'::text, E'\n');
    END IF;
END
$$;
COMMENT ON PROCEDURE retention.create_partitions IS
'Creates the missing partitions of the named policies, or of all, and never destroys. Up to max_moved rows '
'(100,000 by default) move from a default partition into each new one.';
