CREATE OR REPLACE FUNCTION retention.set_partition_policy(
    name text, target regclass, keep text DEFAULT null, every text DEFAULT '1 month', premake integer DEFAULT 5,
    clock_unit text DEFAULT null, time_zone text DEFAULT null, keep_as_long_as text[] DEFAULT null,
    min_keep text DEFAULT null, max_keep text DEFAULT null, approval text DEFAULT null, clock text DEFAULT null,
    exact boolean DEFAULT false
)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._declare_policy(name, 'partition', target, pg_catalog.jsonb_build_object(
        'clock', coalesce(clock, retention._partition_key(target)), 'keep', keep,
        'every', coalesce(every, '1 month'), 'premake', coalesce(premake, 5), 'clock_unit', clock_unit,
        'time_zone', time_zone, 'keep_as_long_as', keep_as_long_as, 'min_keep', min_keep, 'max_keep', max_keep,
        'exact', nullif(exact, false)
    ), approval, pg_catalog.current_schemas(false), current_user)
$$;
COMMENT ON FUNCTION retention.set_partition_policy IS
'Declares how a table that is partitioned by time rotates, and creates its missing partitions. Drops nothing.';

-- The column by whose ranges the table is partitioned, or else most of its tenants are.
CREATE OR REPLACE FUNCTION retention._partition_key(target regclass)
RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    key pg_partitioned_table;
    of_tenants name;
BEGIN
    PERFORM retention._refuse_chunk_or_aggregate(target);
    IF retention._is_hypertable(target) THEN
        RETURN (retention._hypertable_at(target)).time_column;
    END IF;
    SELECT * INTO key FROM pg_partitioned_table WHERE partrelid = target;
    IF key.partstrat <> 'r' THEN
        SELECT mode() WITHIN GROUP (ORDER BY a.attname) INTO of_tenants
        FROM pg_inherits AS i JOIN pg_partitioned_table AS p ON p.partrelid = i.inhrelid
        JOIN pg_attribute AS a ON a.attrelid = p.partrelid AND a.attnum = p.partattrs[0]
        WHERE i.inhparent = target AND p.partstrat = 'r' AND p.partnatts = 1;
    END IF;
    IF of_tenants IS NOT NULL THEN
        RETURN of_tenants;
    ELSIF key.partstrat IS DISTINCT FROM 'r' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not partitioned by range', target),
            DETAIL = 'A table that is partitioned by list or hash needs a partition that is.',
            HINT = 'Use retention.set_delete_policy(), which works on any table.';
    ELSIF key.partnatts > 1 OR key.partattrs[0] = 0 THEN
        RAISE feature_not_supported USING
            MESSAGE = format('the partition key of %s is not a single column', target),
            DETAIL = 'Its bounds do not say how old the rows are.',
            HINT = 'Use retention.set_delete_policy(), which works on any table.';
    END IF;
    RETURN (SELECT attname FROM pg_attribute WHERE attrelid = target AND attnum = key.partattrs[0]);
END
$$;

CREATE OR REPLACE FUNCTION retention._check_partition_policy(policy retention._policy)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    key constant text := retention._partition_key(policy.target_oid);
    has_tenants constant boolean := retention._partition_strategy(policy) <> 'r';
    rival constant text := (
        SELECT min(p.name) FROM retention._policy AS p
        WHERE p.type = 'partition' AND p.name <> policy.name AND (p.target = policy.target
            -- A policy on a table of tenants is each tenant's too.
            OR CASE WHEN has_tenants AND retention._parent_of(to_regclass(p.target)) = policy.target_oid THEN true
                WHEN to_regclass(p.target) = (SELECT retention._parent_of(policy.target_oid))
                    THEN retention._partition_strategy(p) <> 'r' END));
BEGIN
    IF policy.compiled #>> '{clock,column}' IS DISTINCT FROM key THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the clock of a partition policy is the partition key, "%s"', key),
            HINT = 'Leave clock out.';
    ELSIF rival IS NOT NULL THEN
        RAISE duplicate_object USING
            MESSAGE = format('%s already has the partition policy "%s"', policy.target, rival),
            HINT = 'Change that one, or drop it first.';
    ELSIF NOT pg_has_role(policy.author, (SELECT relowner FROM pg_class WHERE oid = policy.target_oid), 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('must be owner of table %s', policy.target),
            DETAIL = 'Partitions are created and dropped with the rights of the role that declares the policy.';
    END IF;
    PERFORM retention._assert_unit_fits(policy, retention._run_parameters())
    WHERE policy.compiled ->> 'clock_unit' IS NOT NULL;
    PERFORM retention._ask('partitions.check_partitioning',
        jsonb_build_object('table', retention._required_layout(policy)));
END
$$;

-- What cannot be created now is left to the next tick, with a warning.
CREATE OR REPLACE FUNCTION retention._create_first_partitions(policy retention._policy)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    step record;
    problem text;
BEGIN
    FOR attempt IN 1..retention._partition_attempts() LOOP
        -- One transaction cannot lock the new partitions of thousands of tenants.
        step := retention._create_missing(
            policy, NULL, CASE WHEN retention._partition_strategy(policy) <> 'r' THEN interval '2 seconds' END, NULL);
        FOREACH problem IN ARRAY coalesce(step.problems, '{}') LOOP
            RAISE WARNING '%: %', policy.name, problem;
        END LOOP;
        IF NOT step.deferred THEN
            IF step.resume_after IS NOT NULL THEN
                RAISE NOTICE '%: create_partitions() or maintain() will add the other tenants'' partitions',
                    policy.name;
            END IF;
            RETURN;
        END IF;
        -- The caller's transaction keeps the locks of what it has created, so it must not linger.
        EXIT WHEN step.resume_after IS NOT NULL;
        PERFORM pg_sleep_for(retention._partition_lock_wait());
    END LOOP;
    PERFORM retention._warn_creation_deferred(policy);
END
$$;

-- As _close_gate_if_unchanged. The first partitions are created before it, since a thousand take seconds.
CREATE OR REPLACE FUNCTION retention._create_and_close_gate(policy retention._policy, version bigint)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._make_runner(policy.author);
    PERFORM retention._create_first_partitions(policy);
    IF NOT retention._close_gate_soon(version, policy.author) THEN
        RAISE SQLSTATE '@rolled_back@';
    END IF;
    RETURN true;
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN false;
WHEN lock_not_available OR deadlock_detected THEN
    -- Creating takes locks that the application may need, so they cannot be kept through a long wait for the gate.
    IF NOT retention._close_gate_if_unchanged(version, policy.author) THEN
        RETURN false;
    END IF;
    PERFORM retention._create_first_partitions(policy);
    RETURN true;
END
$$;

-- As _close_gate_if_unchanged, but it waits for the gate no longer than for any other lock.
CREATE OR REPLACE FUNCTION retention._close_gate_soon(version bigint, author name)
RETURNS boolean
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
BEGIN
    PERFORM retention._bound_lock_waits();
    RETURN retention._close_gate_if_unchanged(version, author);
END
$$;
