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
AS $$
DECLARE
    began_at constant timestamptz := clock_timestamp();
    tenant oid;
    step record;
    has_created boolean := false;
BEGIN
    PERFORM retention._assert_rotatable(policy);
    IF retention._is_hypertable(to_regclass(policy.target)) THEN
        SELECT NULL, false INTO resume_after, deferred;
        RETURN;
    ELSIF retention._partition_strategy(policy) = 'r' THEN
        SELECT s.resume_after, s.deferred, s.problems INTO resume_after, deferred, problems
        FROM retention._create_under(policy, to_regclass(policy.target), max_moved, at_most, resume_after) AS s;
        RETURN;
    END IF;
    deferred := false;
    FOR tenant IN SELECT jsonb_array_elements_text(retention._ask('tick.lacking_tenants', jsonb_build_object(
        'table', retention._partition_layout(policy), 'now', retention._microseconds(now()))))
    LOOP
        IF has_created AND clock_timestamp() - began_at > at_most THEN
            -- The next call starts over with the tenants that still lack any, and meets these obstacles again.
            SELECT '-infinity', false, NULL INTO resume_after, deferred, problems;
            RETURN;
        END IF;
        BEGIN
            step := retention._create_under(policy, tenant, max_moved, NULL, NULL);
            deferred := deferred OR step.deferred;
            problems := problems || step.problems;
            has_created := has_created OR step.has_created;
        EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR undefined_table THEN
            -- One odd tenant must not leave the others without partitions.
            problems := problems
                || format('the partitions of %s were not created: %s', retention._partition_name(tenant), SQLERRM);
        END;
    END LOOP;
    resume_after := NULL;
END
$$;

-- As _create_missing, for one table that is partitioned by time.
CREATE OR REPLACE FUNCTION retention._create_under(
    policy retention._policy, relation oid, max_moved bigint, at_most interval,
    INOUT resume_after timestamptz, OUT deferred boolean, OUT problems text[], OUT has_created boolean
)
LANGUAGE plpgsql
SET lock_timeout = 0
SET timezone = 'UTC'
AS $$
DECLARE
    context constant jsonb := retention._partition_context(policy);
    question jsonb;
    parent jsonb;
    missing jsonb[];
    together integer;
    new_partition jsonb;
    obstacle text;
    began_at timestamptz;
BEGIN
    PERFORM retention._bound_lock_waits();
    deferred := true;
    has_created := false;
    -- Shuts out other creators, and no reader or writer. The bounds are read after it.
    IF NOT retention._try_lock(context, 'ONLY ' || retention._partition_name(relation), 'SHARE UPDATE EXCLUSIVE') THEN
        RETURN;
    END IF;
    PERFORM retention._bound_lock_waits(retention._partition_lock_wait());
    question := jsonb_build_object(
        'table', retention._range_layout(policy, relation), 'now', retention._microseconds(now()));
    parent := retention._parent_template(relation, policy.author);
    question := question || jsonb_build_object('parent', parent, 'model',
        retention._sibling_template(retention._ask('creation.template_partition', question)::bigint::oid));
    missing := ARRAY(
        SELECT m.part FROM jsonb_array_elements(retention._ask('creation.create_statements', question)) AS m (part)
        WHERE ((m.part ->> 'starts_at')::timestamptz <= resume_after) IS NOT TRUE);
    -- With no default partition, the first takes every lock that the others need. A subtransaction for each would
    -- cost more with every table that the caller's transaction has made.
    together := CASE WHEN parent ->> 'default' IS NULL AND at_most IS NULL THEN greatest(cardinality(missing), 1) ELSE 1 END;
    FOR n IN 1..cardinality(missing) BY together LOOP
        new_partition := missing[n + together - 1];
        began_at := coalesce(began_at, clock_timestamp());
        BEGIN
            obstacle := retention._create_together(context, parent, missing[n:n + together - 1], max_moved);
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            RETURN;
        END;
        IF obstacle IS NOT NULL THEN
            problems := problems || format('partition %s was not created: %s', new_partition ->> 'label', obstacle);
        END IF;
        has_created := has_created OR obstacle IS NULL;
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

-- Returns what stands in the way, or NULL when the partitions are there. Beside a default partition it takes only one.
CREATE OR REPLACE FUNCTION retention._create_together(
    context jsonb, parent jsonb, new_partitions jsonb[], max_moved bigint
)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    obstacle text;
    made regclass;
BEGIN
    IF parent ->> 'default' IS NULL THEN
        PERFORM retention._command(context, string_agg(concat_ws('; ', p ->> 'create', p ->> 'attach'), '; '))
        FROM unnest(new_partitions) AS p;
    ELSE
        obstacle := retention._create_beside_default(context, parent, new_partitions[1], max_moved);
    END IF;
    FOR made IN SELECT p ->> 'name' FROM unnest(new_partitions) AS p WHERE obstacle IS NULL LOOP
        IF parent ->> 'replica_identity' = 'i' THEN
            PERFORM retention._command(context,
                coalesce(retention._replica_index_ddl((parent ->> 'name')::regclass, made), ''));
        END IF;
        PERFORM retention._guard_new_partitions(made);
    END LOOP;
    RETURN obstacle;
END
$$;
