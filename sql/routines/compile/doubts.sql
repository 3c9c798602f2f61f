-- Whether a stored expression still means what its author meant. If not, the planner is told why, under the key
-- "replaced" or "misread", and refuses whatever needs that expression until it is declared again.

-- Where each expression is within a stored policy, minimum or erasure rule. A subject's or a link's is the whole.
CREATE OR REPLACE FUNCTION retention._expression_paths(compiled jsonb)
RETURNS SETOF text[]
LANGUAGE sql IMMUTABLE
AS $$
    SELECT p.path FROM (
        VALUES ('{}'::text[]), ('{clock}'), ('{expires_at}'), ('{only_if}'), ('{row_keep}')
        UNION ALL SELECT ARRAY['set_to', jsonb_object_keys(compiled -> 'set_to')]
    ) AS p (path)
    WHERE jsonb_typeof(compiled #> p.path -> 'sql') = 'string'
$$;

CREATE OR REPLACE FUNCTION retention._with_expression(compiled jsonb, path text[], expression jsonb)
RETURNS jsonb
LANGUAGE sql IMMUTABLE
AS $$
    SELECT CASE path WHEN '{}' THEN expression ELSE jsonb_set(compiled, path, expression) END
$$;

-- The quoted dates whose meaning depends on the order of day, month and year, such as '01/02/27'.
CREATE OR REPLACE FUNCTION retention._ambiguous_date()
RETURNS text
LANGUAGE sql IMMUTABLE
AS $$
    SELECT '''[\s{[(]*(?:\d\d?[-/. ](?:\d\d?|[A-Za-z]+)[-/. ]\d\d?\M|\d\d?[-/.]\d\d?[-/.]\d{4})[^'']*'''
$$;

-- Version 0.1.0 stored no settings. Says what it may have misread that the planner cannot see in the stored text.
CREATE OR REPLACE FUNCTION retention._misread_by_first_release(expression jsonb, written text, path text)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    time_type constant text := '(pg_catalog\.)?"?(date|timestamp(tz)?)\M"?';
    cast_to_time constant text := format('(::|\mas\s)\s*%1$s|\m%1$s\s*\(\s*[^\d\s]', time_type);
BEGIN
    IF expression -> 'declared_under' IS NOT NULL OR expression -> 'relies_on' IS NOT NULL THEN
        RETURN NULL;
    END IF;
    RETURN coalesce(
        -- A literal that was read as a time is stored in another form.
        (SELECT format('the literal %s', m[1]) FROM regexp_matches(written, retention._ambiguous_date(), 'g') AS m
         WHERE strpos(expression ->> 'sql', m[1]) = 0 LIMIT 1),
        (SELECT format('the cast in %s %I.%I', d.kind, d.schema_name, d.name)
         FROM retention._relied_on(NULL, expression ->> 'sql', path) AS d, retention._catalog_row(d) AS r
         -- A literal in a parsed definition was read when that was created.
         WHERE expression -> 'calls' = 'true' AND r.plain || ' ' || regexp_replace(
             retention._printed_tree(d.kind, r.objid), '''::| AS ', ' ', 'g') ~* cast_to_time
         LIMIT 1));
END
$$;

-- `written` has the text of each expression, at the same place as `compiled` has the stored form.
CREATE OR REPLACE FUNCTION retention._add_doubts(compiled jsonb, written jsonb, path text)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    place text[];
BEGIN
    FOR place IN SELECT retention._expression_paths(compiled) LOOP
        compiled := retention._with_expression(compiled, place, compiled #> place || jsonb_strip_nulls(jsonb_build_object(
            'replaced', retention._first_replaced(compiled #> place -> 'relies_on'),
            'misread', retention._misread_by_first_release(compiled #> place, written #>> place, path))));
    END LOOP;
    RETURN compiled;
END
$$;

CREATE OR REPLACE FUNCTION retention._calls_something(compiled jsonb)
RETURNS boolean
LANGUAGE sql IMMUTABLE
AS $$
    SELECT compiled @? 'strict $.**{0 to 2} ? (@.calls == true)'
$$;

-- A stored declaration as the planner is to see it. Most call nothing and quote no date, and cost only this test.
CREATE OR REPLACE FUNCTION retention._with_doubts(compiled jsonb, written jsonb, path text)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN CASE WHEN retention._calls_something(compiled) OR written::text ~ retention._ambiguous_date()
        THEN retention._add_doubts(compiled, written, path) ELSE compiled END;
END
$$;

-- Why declaring this again needs an approval; NULL if nothing that it relies on has been replaced.
CREATE OR REPLACE FUNCTION retention._replacements(compiled jsonb)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT array_agg(DISTINCT r.name || ' has been replaced')
    FROM retention._expression_paths(compiled) AS p (path),
        retention._first_replaced(compiled #> p.path -> 'relies_on') AS r (name)
    WHERE r.name IS NOT NULL
$$;

-- With today's digests for each expression that is not in doubt.
CREATE OR REPLACE FUNCTION retention._with_fresh_digests(compiled jsonb, written jsonb, path text)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    checked constant jsonb := retention._add_doubts(compiled, written, path);
    place text[];
    expression jsonb;
BEGIN
    FOR place IN SELECT retention._expression_paths(compiled) LOOP
        expression := compiled #> place;
        CONTINUE WHEN expression -> 'calls' IS DISTINCT FROM 'true' OR checked #> place <> expression;
        expression['relies_on'] := to_jsonb(CASE WHEN expression -> 'relies_on' IS NULL
            THEN ARRAY(SELECT retention._defined_now(d) FROM retention._relied_on(NULL, expression ->> 'sql', path) AS d)
            ELSE ARRAY(SELECT retention._defined_now(d)
                FROM jsonb_populate_recordset(NULL::retention._definition, expression -> 'relies_on') AS d) END);
        compiled := retention._with_expression(compiled, place, expression);
    END LOOP;
    RETURN compiled;
END
$$;

-- Takes the first digests for what 0.1.0 declared. Unless `only_missing`, it also takes the others again, so that
-- they follow a rename, and are exact again after a restore or an upgrade.
CREATE OR REPLACE FUNCTION retention._renew_digests(only_missing boolean)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = '50ms'
AS $$
DECLARE
    was_copying constant text := coalesce(current_setting('pg_retention.is_copying', true), '');
    declared record;
    renewed jsonb;
BEGIN
    FOR declared IN
        SELECT * FROM (
            SELECT p.tableoid::regclass AS rel, p.ctid AS tid, p.compiled, p.arguments AS written, p.search_path
            FROM retention._policy AS p
            UNION ALL SELECT m.tableoid, m.ctid, m.compiled, m.arguments, m.search_path FROM retention._minimum AS m
            UNION ALL SELECT s.tableoid, s.ctid, s.compiled, to_jsonb(s.id), s.search_path FROM retention._subject AS s
            UNION ALL SELECT l.tableoid, l.ctid, l.compiled, to_jsonb(l.match), l.search_path FROM retention._link AS l
        ) AS d
        WHERE retention._calls_something(d.compiled)
            AND (NOT only_missing OR d.compiled @? 'strict $.** ? (@.calls == true && !exists(@.keyvalue() ? (@.key == "relies_on")))')
    LOOP
        renewed := retention._with_fresh_digests(declared.compiled, declared.written, declared.search_path);
        IF declared.rel = 'retention._subject'::regclass AND declared.compiled -> 'relies_on' IS NULL THEN
            renewed := retention._with_function_reads(renewed, declared.search_path);
        END IF;
        -- Guards need not hear of this, and would lock their tables.
        PERFORM set_config('pg_retention.is_copying', 'on', true);
        EXECUTE format('UPDATE %s SET compiled = $1 WHERE ctid = $2 AND compiled = $3 AND compiled <> $1', declared.rel)
        USING renewed, declared.tid, declared.compiled;
        PERFORM set_config('pg_retention.is_copying', was_copying, true);
    END LOOP;
EXCEPTION WHEN lock_not_available THEN
    -- The next tick or purge does it.
    RETURN;
END
$$;
