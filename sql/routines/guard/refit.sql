-- Making an outdated check fit again without the planner: after a crash, a restore, a change to a role, or a
-- migration or table hold that no planner saw. Renames are followed. A reason to stay that is newer than the plan
-- keeps every row that it could cover. The next tick plans the check afresh.

-- Each column that a plan knows of one table, with what it is now. One that is gone has no present name.
CREATE OR REPLACE FUNCTION retention._columns_now(known_columns jsonb, rel oid, is_from_here boolean)
RETURNS TABLE (place bigint, name text, type text, present_name text, present_number smallint, has_changed boolean)
LANGUAGE sql STABLE
AS $$
    SELECT c.place, c.name, c.type, a.attname::text, a.attnum,
        (a.attnum > 0 AND retention._column_type(a) <> c.type) IS TRUE OR EXISTS (
            SELECT FROM pg_attribute AS other
            WHERE other.attrelid = rel AND other.attname = c.name::name AND other.attnum IS DISTINCT FROM a.attnum)
    FROM ROWS FROM (jsonb_to_recordset(known_columns) AS (number smallint, name text, type text))
        WITH ORDINALITY AS c (number, name, type, place)
    LEFT JOIN pg_attribute AS a ON a.attrelid = rel AND NOT a.attisdropped
        AND CASE WHEN is_from_here THEN a.attnum = c.number ELSE a.attname = c.name::name END
$$;

-- Puts a subquery with the old names in place of each renamed table. The plan becomes NULL if a table that it reads
-- is gone, if a column has another type, or if a name now means something else.
CREATE OR REPLACE FUNCTION retention._follow_renames(stored retention._guard_check, is_from_here boolean)
RETURNS retention._guard_check
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    statements constant text := concat(stored.plan #>> '{gathering,plain}', ' ',
        stored.plan #>> '{gathering,plain_update}', ' ', stored.plan ->> 'whole_table');
    known record;
    present record;
    rel oid;
    is_own boolean;
BEGIN
    FOR known IN SELECT * FROM ROWS FROM (jsonb_to_recordset(stored.known_tables) AS (oid oid, name text, columns jsonb))
        WITH ORDINALITY AS t (oid, name, columns, place)
    LOOP
        rel := (SELECT c.oid FROM pg_class AS c
                WHERE c.oid = CASE WHEN is_from_here THEN known.oid ELSE to_regclass(known.name)::oid END);
        is_own := known.name = stored.table_name;
        SELECT jsonb_agg(jsonb_build_object('number', c.present_number, 'name', c.present_name, 'type', c.type)
                ORDER BY c.place) AS columns,
            jsonb_object_agg(c.name, c.present_name) FILTER (WHERE u.is_used) AS names,
            -- Only an event trigger makes sure that no covered row relied on a column that is gone.
            bool_or(u.is_used AND (c.has_changed OR (c.present_name IS NULL AND NOT retention._has_event_triggers())))
                AS has_changed,
            bool_or(c.present_name IS DISTINCT FROM c.name AND u.is_used) AS is_renamed,
            string_agg(format('%s AS %I', coalesce('t.' || quote_ident(c.present_name), 'NULL::' || c.type), c.name),
                ', ') FILTER (WHERE u.is_used) AS fields
        INTO present FROM retention._columns_now(known.columns, rel, is_from_here) AS c,
            LATERAL (SELECT retention._mentions(statements, c.name) IS TRUE) AS u (is_used);
        stored.known_tables[known.place::integer - 1] := jsonb_build_object(
            'oid', rel::bigint, 'name', coalesce(rel::regclass::text, known.name), 'columns', present.columns);
        CONTINUE WHEN NOT is_own AND strpos(statements, known.name) = 0;
        IF rel IS NULL OR to_regclass(known.name) <> rel OR present.has_changed THEN
            stored.plan := NULL;
        ELSIF present.is_renamed OR rel::regclass::text <> known.name THEN
            present.fields := concat_ws(', ', 't.tableoid', 't.ctid', present.fields);
            stored.plan := retention._replace_in_plan(stored.plan, format('FROM %s AS t ', known.name),
                format('FROM (SELECT %s FROM %s AS t ) AS t ', present.fields, rel::regclass));
            CONTINUE WHEN NOT is_own;
            stored.plan := retention._replace_in_plan(stored.plan, 'FROM "#partition" AS t ',
                format('FROM (SELECT %s FROM "#partition" AS t ) AS t ', present.fields))
                || jsonb_build_object('columns', ARRAY(
                    SELECT present.names -> c FROM jsonb_array_elements_text(stored.plan -> 'columns') AS c));
        END IF;
    END LOOP;
    -- A plan that tells partitions apart has their OIDs in it.
    IF NOT is_from_here AND strpos(statements, '.tableoid = ANY (''{') > 0 THEN
        stored.plan := NULL;
    END IF;
    RETURN stored;
END
$$;

-- The plan, for the first role that may run it; NULL if there is none.
CREATE OR REPLACE FUNCTION retention._with_able_reader(checked retention._guard_check, author name)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    planned_for constant name := retention._present_role(checked.plan #>> '{context,role}');
    plan jsonb;
BEGIN
    FOR plan IN
        SELECT jsonb_set(checked.plan, '{context,role}', to_jsonb(r.name))
        FROM retention._guard_readers(checked.rel, author, checked.tables) WITH ORDINALITY AS r (name, place)
        WHERE r.name = planned_for OR (checked.plan -> 'suits_any_reader')::boolean
        ORDER BY r.name <> planned_for, r.place
    LOOP
        IF retention._why_not_runnable(plan -> 'context', retention._gathering(plan, is_update => false),
            jsonb_build_object('kinds', checked.kinds)) IS NULL THEN
            RETURN plan;
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;

-- A condition for the old rows `o` that a reason could cover. Only code of PostgreSQL's own may be in it.
CREATE OR REPLACE FUNCTION retention._rows_in_reach(root oid, rel oid, column_names text[])
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(CASE
        WHEN retention._root(rel) <> root THEN NULL
        WHEN column_names <> '{}' THEN (
            SELECT format('num_nulls(%s) = 0', string_agg(format('o.%I', c.name), ', '))
            FROM unnest(column_names) AS c (name))
        WHEN NOT EXISTS (
            SELECT FROM pg_partitioned_table AS p CROSS JOIN unnest(p.partattrs::smallint[]) AS k (number)
            LEFT JOIN pg_attribute AS a ON a.attrelid = p.partrelid AND a.attnum = k.number
            LEFT JOIN pg_type AS t ON t.oid = a.atttypid
            WHERE p.partrelid IN (SELECT pg_partition_ancestors(rel))
                AND t.typnamespace IS DISTINCT FROM 'pg_catalog'::regnamespace)
        THEN pg_get_partition_constraintdef(rel) END, 'true')
$$;

-- The reasons that a plan does not know, as a list of {rel, kind, rows}; NULL if there are none.
CREATE OR REPLACE FUNCTION retention._new_reasons(checked retention._guard_check)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    WITH reason AS MATERIALIZED (SELECT * FROM retention._guard_reasons(checked.owners, checked.known_tables))
    SELECT jsonb_agg(DISTINCT jsonb_build_object(
        'rel', CASE WHEN retention._root(new.rel) = checked.rel THEN new.rel ELSE checked.rel END::bigint,
        'kind', binding.kind, 'rows', retention._rows_in_reach(checked.rel, new.rel, new.column_names)))
    FROM reason AS new, LATERAL (
        SELECT new.kind WHERE new.parent IS NULL
        UNION
        SELECT above.kind FROM reason AS above
        WHERE new.parent IS NOT NULL AND above.parent IS NULL
            AND retention._root(above.rel) IN (SELECT unnest(retention._with_owners(new.parent)))) AS binding (kind)
    WHERE new.id <> ALL (checked.known_reasons)
$$;

-- The plan's values of a row, and after them those that the reasons which it does not know could read.
CREATE OR REPLACE FUNCTION retention._values_with_new_reasons(checked retention._guard_check)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT retention._old_values(checked.rel, coalesce(checked.plan -> 'columns', '[]') || to_jsonb(ARRAY(
        SELECT unnest(r.column_names) FROM retention._guard_reasons(ARRAY[checked.rel], checked.known_tables) AS r
        WHERE r.id <> ALL (checked.known_reasons))))
$$;

-- With `only_if_exact`, NULL unless the planner would refuse the same rows.
CREATE OR REPLACE FUNCTION retention._refit_check(rel oid, author name, only_if_exact boolean)
RETURNS retention._guard_check
LANGUAGE plpgsql
SET jit = off
AS $$
DECLARE
    blank constant retention._guard_check := retention._blank_check(rel);
    stored retention._guard_check;
    fitted retention._guard_check := blank;
    gone text;
BEGIN
    SELECT c.* INTO stored FROM retention._stored_checks() AS s JOIN retention._guard_check AS c USING (check_id)
    WHERE s.rel = _refit_check.rel ORDER BY s.is_from_here DESC, s.planned_at DESC LIMIT 1;
    stored := retention._follow_renames(stored, stored.home = blank.home);
    fitted.plan := stored.plan;
    fitted.plan := retention._with_able_reader(fitted, author);
    fitted.is_refitted := true;
    IF fitted.plan IS NULL THEN
        fitted.problem := 'it has not been planned since its tables or their readers changed';
        -- A dump may have missed a rename, and the declarations on that table cannot be found then.
        IF NOT retention._oids_are_ours() THEN
            fitted.kinds := ARRAY(SELECT unnest(blank.kinds) UNION SELECT unnest(stored.kinds));
            fitted.binds_always := blank.binds_always OR stored.binds_always IS TRUE;
        END IF;
        RETURN CASE WHEN NOT only_if_exact THEN fitted END;
    END IF;
    fitted.known_tables := stored.known_tables;
    fitted.known_reasons := stored.known_reasons;
    FOR gone IN
        SELECT unnest(stored.known_reasons)
        EXCEPT SELECT r.id FROM retention._guard_reasons(fitted.owners, fitted.known_tables) AS r
    LOOP
        IF starts_with(gone, '#hold ') THEN
            fitted.plan := retention._replace_in_plan(fitted.plan, quote_literal(gone), 'NULL');
            fitted.known_reasons := array_remove(fitted.known_reasons, gone);
        ELSIF only_if_exact THEN
            RETURN NULL;
        END IF;
    END LOOP;
    fitted.new_reasons := retention._new_reasons(fitted);
    IF only_if_exact AND fitted.new_reasons IS NOT NULL THEN
        RETURN NULL;
    END IF;
    fitted.kinds := ARRAY(SELECT unnest(blank.kinds) UNION SELECT jsonb_array_elements_text(fitted.plan -> 'kinds'));
    fitted.problem := CASE WHEN fitted.plan -> 'unusable' <> '[]' THEN stored.problem
        WHEN fitted.new_reasons IS NOT NULL THEN 'a hold, a key or a function has changed after the last tick' END;
    fitted.old_values := retention._values_with_new_reasons(fitted);
    RETURN fitted;
END
$$;

-- A query for whether a reason that the plan does not know could cover one of `old_rows`, or else any row of `rel`.
CREATE OR REPLACE FUNCTION retention._could_be_newly_covered(checked retention._guard_check, rel oid, old_rows text)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT coalesce('SELECT EXISTS (SELECT FROM ' || coalesce(old_rows, '(SELECT)') || ' AS o WHERE '
        || string_agg(CASE WHEN old_rows IS NULL THEN 'true' ELSE '(' || r.rows || ')' END, ' OR ') || ')', 'SELECT false')
    FROM jsonb_to_recordset(checked.new_reasons) AS r (rel oid, kind text, rows text)
    WHERE (r.kind IS NULL OR retention._held_among(ARRAY[r.kind]) <> '{}')
        AND retention._family(r.rel) && retention._family($2)
$$;
