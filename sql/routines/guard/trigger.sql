-- The trigger of guard(). It judges a whole statement afterwards, from its old rows. A trigger for each row would
-- slow every DELETE, ours included, and one that names columns would block their migrations.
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
    command constant text := CASE TG_NAME WHEN 'pg_retention_guard_unset' THEN 'SET NULL' ELSE TG_OP END;
    -- Up to this many rows are looked up one by one. For more, all held ids are gathered.
    few constant integer := 200;
    -- A row trigger passes OLD and NEW to each statement, as $3 and $4.
    old_rows text := CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($3).*)' ELSE 'gone' END;
    new_rows constant text := CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($4).*)' ELSE 'kept' END;
    row_count integer;
    inputs jsonb := '{}';
    passage text;
    is_placing boolean;
    stored record;
    checked retention._guard_check;
    chunk jsonb;
    is_covered boolean;
BEGIN
    IF TG_LEVEL = 'ROW' THEN
        row_count := CASE WHEN retention._has_statement_triggers(TG_RELID) THEN 0 ELSE 1 END;
    ELSIF command <> 'TRUNCATE' THEN
        PERFORM 'PRAGMA:table:gone(id integer)'; -- For plpgsql_check, which cannot know of it.
        SELECT count(*) INTO row_count FROM (SELECT FROM gone LIMIT few + 1) AS o;
    END IF;
    IF row_count = 0 OR retention._is_own_statement() THEN
        RETURN NULL;
    ELSIF command = 'UPDATE' THEN
        -- Most updates change nothing that a check reads, and end here without passing the gate.
        EXECUTE retention._count_of_changed(root, TG_ARGV[0], old_rows, new_rows, row_count, few + 1)
        INTO row_count USING NULL::jsonb, false, OLD, NEW;
    ELSIF command = 'SET NULL' THEN
        old_rows := retention._rows_with_unset_key(TG_RELID);
        EXECUTE format('SELECT count(*) FROM (SELECT FROM %s AS o LIMIT %s) AS o', old_rows, few + 1) INTO row_count;
        IF row_count > 0 THEN
            EXECUTE retention._changed_key_columns(TG_RELID) INTO inputs;
        END IF;
    END IF;
    IF row_count = 0 THEN
        RETURN NULL;
    END IF;
    passage := retention._pass_guard_gate(may_probe => row_count <= few, may_be_late => command <> 'TRUNCATE');
    is_placing := passage <> 'passed';
    IF passage = 'late' THEN
        EXECUTE retention._keeping_for_commit(root, TG_ARGV[0], command, old_rows, new_rows) USING inputs, false, OLD, NEW;
    END IF;

    SELECT c.old_values, c.binds_always, c.changes, c.owners, c.catalog_mark, c.stable_routine,
        retention._held_among(c.kinds) AS held_kinds,
        -- REASSIGN OWNED would give the function another role's rights.
        CASE WHEN (SELECT p.proowner FROM pg_proc AS p WHERE p.oid = to_regproc(c.routine)) = c.routine_owner
            THEN c.routine END AS routine
    INTO stored FROM retention._guard_check AS c
    WHERE c.rel = root AND retention._is_current(c.rel, c.changes, c.owners, c.catalog_mark)
    ORDER BY c.planned_at DESC LIMIT 1;
    IF FOUND AND NOT is_placing AND NOT stored.binds_always AND stored.held_kinds = '{}' THEN
        RETURN NULL;
    ELSIF stored.routine IS NOT NULL AND row_count <= few THEN
        BEGIN
            EXECUTE format('SELECT %s(jsonb_set($1, ''{rows}'', jsonb_agg(%s)), $2, %L) FROM %s AS o',
                stored.routine, retention._as_passed(stored.old_values, command), command = 'UPDATE',
                retention._rows_to_check(command, old_rows, new_rows, stored.old_values))
            INTO is_covered
            USING inputs || jsonb_build_object('kinds', stored.held_kinds, 'is_placing', is_placing),
                retention._has_one_snapshot(), OLD, NEW;
            -- The check may have waited for a migration that gave an owner's name to another table.
            IF cardinality(stored.owners) > 1 AND NOT is_covered
                AND NOT retention._is_current(root, stored.changes, stored.owners, stored.catalog_mark) THEN
                is_covered := NULL;
            END IF;
        EXCEPTION WHEN transaction_rollback OR lock_not_available THEN
            RAISE;
        WHEN OTHERS THEN
            NULL; -- The way below mends the check, or else fails without quoting a row.
        END;
    END IF;
    IF passage = 'beside' AND is_covered IS NOT true AND (is_covered IS NULL OR stored.stable_routine IS NOT NULL) THEN
        -- It could not look up its ids after all.
        IF retention._pass_guard_gate(may_be_late => true) = 'late' THEN
            EXECUTE retention._keeping_for_commit(root, TG_ARGV[0], command, old_rows, new_rows) USING inputs, false, OLD, NEW;
        END IF;
    ELSIF is_placing AND NOT is_covered THEN
        -- Under an old snapshot, a hold that has just committed is neither pending nor visible.
        PERFORM retention._assert_fresh_snapshot('retention._guard_gate');
    END IF;
    IF is_covered IS NULL THEN
        checked := retention._usable_check(root, TG_ARGV[0],
            must_renew => row_count <= few AND stored.routine IS NOT NULL);
        inputs['kinds'] := to_jsonb(retention._held_among(checked.kinds));
        old_rows := retention._rows_to_check(command, old_rows, new_rows, checked.old_values);
        IF inputs -> 'kinds' = '[]' AND NOT checked.binds_always THEN
            RETURN NULL;
        ELSIF checked.plan IS NULL THEN
            PERFORM retention._refuse_unchecked(TG_RELID, checked.problem);
        END IF;
        EXECUTE retention._could_be_newly_covered(checked, TG_RELID, CASE WHEN command <> 'TRUNCATE' THEN old_rows END)
        INTO is_covered USING NULL::jsonb, false, OLD, NEW;
        IF command = 'TRUNCATE' THEN
            is_covered := is_covered OR retention._has_covered_rows(TG_RELID, checked);
        ELSIF NOT is_covered THEN
            FOR chunk IN EXECUTE retention._in_chunks(old_rows, retention._as_passed(checked.old_values, command))
                USING NULL::jsonb, false, OLD, NEW
            LOOP
                is_covered := retention._any_is_covered(
                    checked, inputs || jsonb_build_object('rows', chunk), is_update => command = 'UPDATE');
                EXIT WHEN is_covered IS NOT false;
            END LOOP;
        END IF;
    END IF;
    IF is_covered IS NOT false THEN
        PERFORM retention._refuse_covered(TG_RELID, command);
    END IF;
    RETURN NULL;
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
    WHERE c.rel = root AND retention._is_current(c.rel, c.changes, c.owners, c.catalog_mark)
    ORDER BY c.planned_at DESC LIMIT 1;
    IF FOUND AND checked.plan IS NULL THEN
        RETURN checked; -- It has a problem, which the next tick looks at again.
    ELSIF must_renew IS NOT TRUE AND retention._has_runner(checked.plan #>> '{context,role}')
        AND checked.definitions_mark = retention._definitions_mark(checked.relies_on)
        AND (checked.routine IS NULL OR checked.routine_owner = (
            SELECT p.proowner FROM pg_proc AS p WHERE p.oid = to_regproc(checked.routine))) THEN
        IF retention._why_not_runnable(checked.plan -> 'context', retention._gathering(checked.plan, is_update => false),
            jsonb_build_object('kinds', checked.kinds)) IS NULL THEN
            RETURN checked;
        END IF;
    END IF;
    PERFORM retention._assert_sees_migrations(root);
    RETURN retention._renew_check(root, author, may_refit => true);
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

CREATE OR REPLACE FUNCTION retention._any_is_covered(checked retention._guard_check, inputs jsonb, is_update boolean)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    held constant retention._ids[] := retention._held_ids(checked.plan -> 'held', '{}');
    statement constant text := retention._gathering(checked.plan, is_update);
    is_covered boolean;
BEGIN
    IF retention._has_one_snapshot() THEN
        is_covered := retention._execute(NULL::boolean, checked.plan -> 'context', statement, inputs, held);
    ELSE
        is_covered := retention._query(NULL::boolean, checked.plan -> 'context', statement, inputs, held);
    END IF;
    RETURN is_covered OR retention._ran_replaced_definition(checked);
END
$$;

-- Whether any row of a guarded table, or of one of its partitions, is covered.
CREATE OR REPLACE FUNCTION retention._has_covered_rows(rel regclass, checked retention._guard_check)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    is_covered boolean;
BEGIN
    IF retention._has_one_snapshot() THEN
        RAISE restrict_violation USING
            MESSAGE = format('the statement could remove rows of %s that are %s', rel, retention._how_kept(rel)),
            DETAIL = 'It also removes rows that this transaction cannot see.',
            HINT = 'Run it under READ COMMITTED.';
    END IF;
    is_covered := retention._query(NULL::boolean, checked.plan -> 'context',
        replace(checked.plan ->> 'whole_table', '"#partition"', rel::text),
        jsonb_build_object('kinds', retention._held_among(checked.kinds)),
        retention._held_ids(checked.plan -> 'held', '{}'), retention._partition_tree(rel));
    RETURN is_covered OR retention._ran_replaced_definition(checked);
END
$$;
