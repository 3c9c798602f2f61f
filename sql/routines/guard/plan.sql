-- Planning a guard's check, and choosing the role that runs it.

CREATE OR REPLACE FUNCTION retention._can_run_as(role_name name)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT has_type_privilege(to_regrole(quote_ident(role_name)), 'retention._level_operator'::regtype, 'USAGE') IS TRUE
$$;

-- Why a role could not run a query; NULL if it could.
CREATE OR REPLACE FUNCTION retention._why_not_runnable(context jsonb, statement text, inputs jsonb DEFAULT null)
RETURNS text
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._make_runner(context ->> 'role');
    PERFORM FROM retention._as_author(NULL::text, context, 'EXPLAIN ' || statement, false, inputs);
    RETURN NULL;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR invalid_schema_name THEN
    RETURN SQLERRM;
END
$$;

-- Whether an expression computes its value from the row alone, and so gives the same whoever runs it.
CREATE OR REPLACE FUNCTION retention._needs_no_rights(expression jsonb)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(expression -> 'calls', 'false') = 'false' AND coalesce(expression -> 'reads', '[]') = '[]'
        AND coalesce(expression -> 'is_volatile', 'false') = 'false'
        AND NOT EXISTS (
            SELECT FROM regexp_matches(expression ->> 'sql', '(\w+)"?\(', 'g') AS m
            JOIN pg_proc AS p ON p.proname = m[1]::name AND p.pronamespace = 'pg_catalog'::regnamespace
            WHERE p.proname NOT IN ('concat', 'concat_ws', 'format', 'to_char', 'to_json', 'to_jsonb')
            GROUP BY p.proname HAVING bool_and(p.provolatile <> 'i'))
$$;

-- Whose rights an expression of a subject, link or minimum takes in a guard's check; NULL if nobody may run it.
CREATE OR REPLACE FUNCTION retention._role_for(declaration jsonb, expression jsonb, sources text, reader name)
RETURNS name
LANGUAGE plpgsql
AS $$
DECLARE
    role_name name := reader;
BEGIN
    IF expression ->> 'sql' IS NULL OR expression ->> 'column' IS NOT NULL THEN
        RETURN reader;
    ELSIF NOT retention._needs_no_rights(expression) THEN
        role_name := retention._present_role(declaration ->> 'author');
        IF NOT retention._can_run_as(role_name) THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN CASE WHEN retention._why_not_runnable(
        jsonb_build_object('role', role_name, 'search_path', declaration -> 'search_path'),
        format('SELECT %s FROM %s', expression ->> 'sql', sources)) IS NULL THEN role_name END;
END
$$;

-- Adds to the result of _guard_facts() who runs each expression.
CREATE OR REPLACE FUNCTION retention._with_roles(given jsonb, reader name)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT given || jsonb_build_object(
        'roles', jsonb_build_object(
            'subjects', ARRAY(
                SELECT retention._role_for(s, s -> 'id', format('%s AS t', s #>> '{table,name}'), reader)
                FROM jsonb_array_elements(given #> '{facts,subjects}') AS s),
            'links', ARRAY(
                SELECT retention._role_for(l, l -> 'match',
                    format('%s AS p, %s AS c', l #>> '{parent,name}', l #>> '{child,name}'), reader)
                FROM jsonb_array_elements(given #> '{facts,links}') AS l),
            'minimums', ARRAY(
                SELECT jsonb_object_agg(part, retention._role_for(
                    m, m -> 'compiled' -> part, format('%s AS t', m #>> '{table,name}'), reader))
                FROM jsonb_array_elements(given #> '{facts,minimums}') WITH ORDINALITY AS e (m, place),
                    unnest('{clock, only_if}'::text[]) AS part
                GROUP BY e.place ORDER BY e.place)),
        'lost', ARRAY(SELECT l FROM retention._lost_subjects() AS l))
$$;

-- The planner's GuardPlan for one table, with `reader` reading the rows. With `suits_any_reader`, another
-- role may run it as it is.
CREATE OR REPLACE FUNCTION retention._guard_plan(rel oid, reader name)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    given constant jsonb := retention._with_roles(retention._guard_facts(rel, reader), reader) || '{"bounds": null}';
    plan jsonb;
BEGIN
    plan := retention._ask('guard.plan_check', given);
    IF (plan -> 'needs_bounds')::boolean THEN
        plan := retention._ask('guard.plan_check', given || jsonb_build_object('bounds', (
            SELECT coalesce(jsonb_object_agg(c.oid, pg_get_partition_constraintdef(c.oid)), '{}') FROM pg_class AS c
            WHERE c.oid = ANY (retention._partition_tree(rel)) AND c.relkind <> 'p')));
    END IF;
    RETURN plan || jsonb_build_object('suits_any_reader', NOT EXISTS (
        SELECT FROM unnest('{subjects[*].id, links[*].match, minimums[*].compiled.*}'::text[]) AS p (path),
            jsonb_path_query(given, ('$.facts.' || p.path)::jsonpath) AS e (expression)
        WHERE NOT retention._needs_no_rights(e.expression)));
END
$$;

-- Who may read the rows, best first: the guard's author, those of the expressions nearby, and the table's
-- owner, as whom PostgreSQL checks foreign keys too. It is never the extension's owner as such.
CREATE OR REPLACE FUNCTION retention._guard_readers(rel oid, author name, tables oid[])
RETURNS SETOF name
LANGUAGE sql STABLE
AS $$
    SELECT r.name FROM (
        SELECT 1, retention._present_role(author)
        UNION
        SELECT 2, retention._present_role(d.author) FROM (
            SELECT s.author, s.target_oid, s.compiled FROM retention._subject AS s
            UNION ALL SELECT l.author, l.child_oid, l.compiled FROM retention._link AS l
            UNION ALL
            SELECT m.author, m.target_oid, m.compiled -> unnest('{clock, only_if}'::text[]) FROM retention._minimum AS m
        ) AS d
        WHERE d.target_oid = ANY (tables) AND NOT retention._needs_no_rights(d.compiled)
        UNION
        SELECT 3, pg_get_userbyid(c.relowner) FROM pg_class AS c WHERE c.oid = rel
    ) AS r (preference, name)
    WHERE r.preference = 3 OR retention._can_run_as(r.name)
    GROUP BY r.name ORDER BY min(r.preference), r.name
$$;

-- An expression for some columns of the row `o` as texts. Unlike a cast, format() runs no code of the table's owner.
CREATE OR REPLACE FUNCTION retention._old_values(rel oid, column_names jsonb)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT 'ARRAY[' || string_agg(
        format('CASE WHEN num_nulls(%1$s) = 0 THEN format(''%%s'', %1$s) COLLATE "C" END', CASE a.attgenerated
            -- A trigger's rows lack the values of virtual columns. PostgreSQL allows only built-in code in those.
            WHEN 'v' THEN format('(%s)::%s', pg_get_expr(d.adbin, rel), format_type(a.atttypid, a.atttypmod))
            ELSE coalesce('o.' || quote_ident(a.attname), 'NULL::text') END), ', ' ORDER BY c.place) || ']'
    FROM jsonb_array_elements_text(column_names) WITH ORDINALITY AS c (name, place)
    LEFT JOIN pg_attribute AS a ON a.attrelid = rel AND a.attname = c.name::name
    LEFT JOIN pg_attrdef AS d ON d.adrelid = rel AND d.adnum = a.attnum
$$;

-- The statement of a plan that takes all held ids.
CREATE OR REPLACE FUNCTION retention._gathering(plan jsonb, is_update boolean)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT plan -> 'gathering' ->> concat(
        CASE WHEN retention._has_one_snapshot() THEN 'locking' ELSE 'plain' END, CASE WHEN is_update THEN '_update' END)
$$;

-- The check of the first reader who can evaluate every expression, or else of the first who can run one at all.
CREATE OR REPLACE FUNCTION retention._plan_check(rel oid, author name)
RETURNS retention._guard_check
LANGUAGE plpgsql
SET jit = off
AS $$
DECLARE
    blank constant retention._guard_check := retention._blank_check(rel);
    planned retention._guard_check := blank;
    reader name;
    plan jsonb;
    problem text;
BEGIN
    FOR reader IN SELECT retention._guard_readers(rel, author, planned.tables) LOOP
        BEGIN
            plan := retention._guard_plan(rel, reader);
            planned.kinds := ARRAY(SELECT jsonb_array_elements_text(plan -> 'kinds'));
            planned.binds_always := plan -> 'binds_always';
            problem := retention._why_not_runnable(plan -> 'context',
                retention._gathering(plan, is_update => false),
                jsonb_build_object('kinds', planned.kinds));
        EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR program_limit_exceeded
            OR SQLSTATE '55000' THEN
            problem := SQLERRM;
        END;
        IF problem IS NULL AND (planned.plan IS NULL OR plan -> 'unusable' = '[]') THEN
            planned.plan := plan;
            EXIT WHEN plan -> 'unusable' = '[]';
        END IF;
        planned.problem := coalesce(planned.problem, problem);
    END LOOP;
    IF planned.plan IS NOT NULL THEN
        planned.tables := ARRAY(SELECT jsonb_array_elements_text(planned.plan -> 'tables')::oid);
        planned.old_values := retention._old_values(rel, planned.plan -> 'columns');
        planned.problem := (
            SELECT 'it cannot evaluate ' || string_agg(u, ', ')
                || coalesce(' (' || retention._first_replaced(planned.relies_on) || ' was replaced or dropped)', '')
            FROM jsonb_array_elements_text(planned.plan -> 'unusable') AS u);
    END IF;
    FOR problem IN
        SELECT retention._describe_lost_key(l.known, l.rel) FROM retention._lost_keys(retention._with_descendants(blank.owners)) AS l
        WHERE NOT retention._has_event_triggers() LIMIT 1
    LOOP
        planned.kinds := ARRAY(SELECT unnest(planned.kinds) UNION SELECT unnest(blank.kinds));
        planned.binds_always := planned.binds_always OR blank.binds_always;
        planned.new_reasons := retention._new_reasons(planned);
        planned.old_values := retention._values_with_new_reasons(planned);
        planned.problem := coalesce(planned.problem, problem);
    END LOOP;
    RETURN planned;
END
$$;
