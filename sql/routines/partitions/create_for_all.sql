-- Creating partitions for every policy, a short transaction at a time.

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
    -- A tick with nothing else to do then need not start Python.
    IF layouts = '[]' THEN
        RETURN coalesce(unreadable, '{}');
    END IF;
    RETURN ARRAY(SELECT jsonb_array_elements_text(retention._ask('tick.lacking_partitions',
        jsonb_build_object('tables', layouts, 'now', retention._microseconds(now()))))) || unreadable;
END
$$;

-- One transaction's worth of creation for one policy. A failure is returned, so that the others go on.
CREATE OR REPLACE FUNCTION retention._create_partitions_step(
    policy_name text, max_moved bigint, INOUT resume_after timestamptz, INOUT attempts integer,
    OUT is_done boolean, OUT wait_seconds double precision, OUT problems text[], OUT obstacles text[]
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
    obstacles := step.problems;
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

-- Rows that cannot leave the default partition are a problem only with `must_move`. That partition goes on taking
-- their period's rows, so they are no reason to fail every tick. Status shows any table that is left with no room.
CREATE OR REPLACE PROCEDURE retention._create_partitions_quietly(
    INOUT problems text[], policies text[] DEFAULT null, max_moved bigint DEFAULT null, must_move boolean DEFAULT false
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
            FOREACH problem IN ARRAY coalesce(step.obstacles, '{}') LOOP
                IF must_move THEN
                    problems := problems || pg_catalog.format('%s: %s', policy_name, problem);
                ELSE
                    RAISE WARNING '%: %', policy_name, problem;
                END IF;
            END LOOP;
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
    CALL retention._create_partitions_quietly(problems, policies, max_moved, must_move => true);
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
