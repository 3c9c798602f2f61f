-- The trigger of guard(). It judges a whole statement afterwards, from its old rows: a trigger for each
-- row would lock every row first, and so slow every DELETE, ours included.
-- Its first argument is the author. The settings are those that a session could use to
-- change how names and values are written.
CREATE OR REPLACE FUNCTION retention._guard()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET datestyle = 'ISO, MDY'
SET intervalstyle = 'postgres'
SET extra_float_digits = 1
SET jit = off
AS $$
DECLARE
    root constant oid := coalesce(pg_partition_root(TG_RELID)::oid, TG_RELID);
    -- Up to this many rows are looked up one by one. For more, all held ids are gathered.
    few constant integer := 200;
    old_rows text := 'gone';
    row_count integer;
    written jsonb;
    is_placing boolean;
    stored record;
    held_kinds text[];
    chunk jsonb;
    is_covered boolean;
    checked retention._guard_check;
BEGIN
    IF TG_OP = 'UPDATE' THEN
        old_rows := retention._rows_with_unset_key(TG_RELID);
        EXECUTE format('SELECT count(*) FROM (SELECT FROM %s AS o LIMIT %s) AS o', old_rows, few + 1) INTO row_count;
        IF row_count > 0 THEN
            EXECUTE retention._changed_key_columns(TG_RELID) INTO written;
        END IF;
    ELSIF TG_OP = 'DELETE' THEN
        PERFORM 'PRAGMA:table:gone(id integer)'; -- For plpgsql_check, which cannot know of it.
        SELECT count(*) INTO row_count FROM (SELECT FROM gone LIMIT few + 1) AS o;
    END IF;
    IF row_count = 0 OR retention._is_own_statement() THEN
        RETURN NULL;
    END IF;
    is_placing := retention._pass_guard_gate();

    SELECT c.old_values, c.problem, c.binds_always, c.changes, cardinality(c.tables) > 1 AS has_relatives,
        retention._held_among(c.kinds) AS held_kinds,
        -- REASSIGN OWNED would give the function another role's rights.
        CASE WHEN (SELECT p.proowner FROM pg_proc AS p WHERE p.oid = to_regproc(c.routine)) = c.routine_owner
            THEN c.routine END AS routine
    INTO stored FROM retention._guard_check AS c
    WHERE c.rel = root AND c.changes = retention._guard_changes(root) ORDER BY c.planned_at DESC LIMIT 1;
    IF FOUND AND NOT stored.binds_always AND stored.held_kinds = '{}'
        AND (NOT is_placing OR stored.routine IS NULL) THEN
        RETURN NULL;
    ELSIF stored.routine IS NOT NULL AND row_count <= few THEN
        BEGIN
            EXECUTE format(
                'SELECT %s(jsonb_set($1, ''{rows}'', jsonb_agg(%s)), $2) FROM %s AS o',
                stored.routine, stored.old_values, old_rows)
            INTO is_covered
            USING jsonb_build_object('kinds', stored.held_kinds, 'is_placing', is_placing, 'written', written),
                retention._has_one_snapshot();
            -- The check may have waited for a migration that gave an owner's name to another table.
            IF stored.has_relatives AND NOT is_covered AND stored.changes <> retention._guard_changes(root) THEN
                is_covered := NULL;
            END IF;
        EXCEPTION WHEN transaction_rollback OR lock_not_available THEN
            RAISE;
        WHEN OTHERS THEN
            NULL; -- The way below mends the check, or else fails without quoting a row.
        END;
    END IF;

    -- A check that has a problem refuses too much, and the problem may have been mended since.
    IF is_covered IS NULL OR (is_covered AND stored.problem IS NOT NULL) THEN
        checked := retention._usable_check(root, TG_ARGV[0],
            must_renew => row_count <= few AND stored.routine IS NOT NULL);
        held_kinds := retention._held_among(checked.kinds);
        IF held_kinds = '{}' AND NOT checked.binds_always THEN
            RETURN NULL;
        ELSIF checked.plan IS NULL THEN
            PERFORM retention._refuse_unchecked(TG_RELID, checked.problem);
        ELSIF TG_OP = 'TRUNCATE' THEN
            is_covered := retention._has_covered_rows(TG_RELID, checked);
        ELSE
            is_covered := false;
            FOR chunk IN EXECUTE retention._in_chunks(old_rows, checked.old_values) LOOP
                is_covered := retention._any_is_covered(
                    checked.plan, jsonb_build_object('rows', chunk, 'kinds', held_kinds, 'written', written));
                EXIT WHEN is_covered IS NOT false;
            END LOOP;
        END IF;
    END IF;
    IF is_covered IS NOT false THEN
        PERFORM retention._refuse_covered(TG_RELID, TG_OP);
    END IF;
    RETURN NULL;
END
$$;

-- Those of the kinds that have an active hold.
CREATE OR REPLACE FUNCTION retention._held_among(kinds text[])
RETURNS text[]
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN ARRAY(
        SELECT k.kind FROM unnest(kinds) AS k (kind)
        WHERE (SELECT true FROM retention._hold AS h WHERE h.kind = k.kind AND h.released_at IS NULL
               ORDER BY retention._id_key(h.subject_id) LIMIT 1));
END
$$;

-- The stored check, unless it is out of date or its role can no longer run it. No event tells of a change to a role.
CREATE OR REPLACE FUNCTION retention._usable_check(root oid, author name, must_renew boolean)
RETURNS retention._guard_check
LANGUAGE plpgsql
AS $$
DECLARE
    checked retention._guard_check;
BEGIN
    SELECT * INTO checked FROM retention._guard_check AS c
    WHERE c.rel = root AND c.changes = retention._guard_changes(root) ORDER BY c.planned_at DESC LIMIT 1;
    IF must_renew IS NOT TRUE AND checked.problem IS NULL AND retention._has_runner(checked.plan #>> '{context,role}')
        AND (checked.routine IS NULL OR checked.routine_owner = (
            SELECT p.proowner FROM pg_proc AS p WHERE p.oid = to_regproc(checked.routine))) THEN
        IF retention._why_not_runnable(checked.plan -> 'context', checked.plan #>> ARRAY[
            'gathering', CASE WHEN retention._has_one_snapshot() THEN 'locking' ELSE 'plain' END],
            jsonb_build_object('kinds', checked.kinds)) IS NULL THEN
            RETURN checked;
        END IF;
    END IF;
    PERFORM retention._assert_sees_migrations(root);
    RETURN retention._renew_check(root, author);
END
$$;

-- An old snapshot would plan with names that a migration has changed since. Locking a replaced row fails under one.
CREATE OR REPLACE FUNCTION retention._assert_sees_migrations(root oid)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM FROM retention._guard_change AS c WHERE c.rel = root FOR KEY SHARE SKIP LOCKED;
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN;
WHEN serialization_failure THEN
    RAISE serialization_failure USING
        MESSAGE = format('the guard of %s has changed since this transaction began', root::regclass),
        HINT = 'Run the transaction again.';
END
$$;

-- The old rows of an UPDATE whose SET NULL or SET DEFAULT keys no new row has any more.
CREATE OR REPLACE FUNCTION retention._rows_with_unset_key(rel oid)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT format(
            '(SELECT * FROM gone AS o WHERE %1$s IN (SELECT %1$s FROM gone AS o EXCEPT SELECT %1$s FROM kept AS o))',
            format('ARRAY[%s]::text[]', string_agg(format('format(''%%L'', o.%I)', c.name), ', ')))
        FROM pg_constraint AS k, unnest(retention._column_names(rel, k.conkey)) AS c (name)
        WHERE k.conrelid = rel AND k.contype = 'f' AND k.confdeltype IN ('n', 'd'));
END
$$;

-- A query for the names of those columns of such keys that an UPDATE has changed; NULL if it cannot tell.
CREATE OR REPLACE FUNCTION retention._changed_key_columns(rel oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('SELECT jsonb_agg(c.name) FROM (%s) AS c (name)', string_agg(DISTINCT format(
        'SELECT %1$L::text WHERE EXISTS '
        '(SELECT format(''%%L'', o.%1$I) FROM gone AS o EXCEPT ALL SELECT format(''%%L'', o.%1$I) FROM kept AS o)',
        c.name), ' UNION ALL '))
    FROM pg_constraint AS k, unnest(retention._column_names(rel, k.conkey)) AS c (name)
    WHERE k.conrelid = rel AND k.contype = 'f' AND k.confdeltype IN ('n', 'd')
$$;

-- A query for the rows' values, as JSON arrays of a size that fits in memory.
CREATE OR REPLACE FUNCTION retention._in_chunks(source text, old_values text)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format(
        'SELECT jsonb_agg(texts) FROM (SELECT texts, row_number() OVER () / 50000 AS chunk '
        'FROM (SELECT DISTINCT %s AS texts FROM %s AS o) AS d) AS c GROUP BY chunk ORDER BY chunk', old_values, source)
$$;

CREATE OR REPLACE FUNCTION retention._any_is_covered(plan jsonb, inputs jsonb)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    held constant retention._ids[] := retention._held_ids(plan -> 'held', '{}');
BEGIN
    IF retention._has_one_snapshot() THEN
        RETURN retention._execute(NULL::boolean, plan -> 'context', plan #>> '{gathering,locking}', inputs, held);
    END IF;
    RETURN retention._query(NULL::boolean, plan -> 'context', plan #>> '{gathering,plain}', inputs, held);
END
$$;

-- Whether any row of a guarded table, or of one of its partitions, is covered.
CREATE OR REPLACE FUNCTION retention._has_covered_rows(rel regclass, checked retention._guard_check)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._has_one_snapshot() THEN
        RAISE restrict_violation USING
            MESSAGE = format('the statement could remove rows of %s that are %s', rel, retention._how_kept(rel)),
            DETAIL = 'It also removes rows that this transaction cannot see.',
            HINT = 'Run it under READ COMMITTED.';
    END IF;
    RETURN retention._query(NULL::boolean, checked.plan -> 'context',
        replace(checked.plan ->> 'whole_table', '"#partition"', rel::text),
        jsonb_build_object('kinds', retention._held_among(checked.kinds)),
        retention._held_ids(checked.plan -> 'held', '{}'), retention._partition_tree(rel));
END
$$;
