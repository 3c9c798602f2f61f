-- Checks on what callers pass.

-- Without the spaces, visible or not, that a paste can put around it.
CREATE OR REPLACE FUNCTION retention._trimmed(value text)
RETURNS text
LANGUAGE sql IMMUTABLE
AS $$ SELECT regexp_replace(value, '^[\s\u00a0\u200b\ufeff]+|[\s\u00a0\u200b\ufeff]+$', '', 'g') $$;

CREATE OR REPLACE FUNCTION retention._required(value text, argument text, hint text)
RETURNS text
LANGUAGE plpgsql IMMUTABLE
AS $$
DECLARE
    trimmed constant text := retention._trimmed(value);
BEGIN
    IF coalesce(trimmed, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s is missing or empty', argument), HINT = hint;
    END IF;
    RETURN trimmed;
END
$$;

-- Whether reading a value of this type runs only a superuser's code. Any other may hold a domain's check.
CREATE OR REPLACE FUNCTION retention._is_plain_type(type_name text)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT t.oid < 10000 OR t.typtype = 'e' OR (t.typtype = 'b' AND t.typcategory <> 'A')
    FROM pg_type AS t WHERE t.oid = to_regtype(type_name)
$$;

-- This runs with the extension's rights. So it reads a literal, which calls no cast, and leaves other types untried.
CREATE OR REPLACE FUNCTION retention._fits(value text, type_name text)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._is_plain_type(type_name) IS NOT false THEN
        EXECUTE format('SELECT %L::%s', value, type_name);
    END IF;
    RETURN true;
EXCEPTION WHEN data_exception THEN
    RETURN false;
END
$$;

CREATE OR REPLACE FUNCTION retention._zone_name(zone text, argument text)
RETURNS text
LANGUAGE plpgsql
SET timezone = 'UTC'
AS $$
BEGIN
    -- PostgreSQL also takes abbreviations, which ignore daylight saving, and offsets, whose sign it turns round.
    IF btrim(zone) ~* '^(utc|gmt|etc/gmt[+-]\d+|[a-z_]+(/[a-z_-]+)+)$' THEN
        RETURN set_config('timezone', btrim(zone), true);
    END IF;
    RAISE invalid_parameter_value;
EXCEPTION WHEN invalid_parameter_value THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('%s "%s" is not the name of a zone', argument, zone),
        HINT = 'Write ''UTC'', or a name such as ''Europe/Paris'' from pg_timezone_names.';
END
$$;

CREATE OR REPLACE FUNCTION retention._check_named_policies(policies text[])
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF policies IS NULL THEN
        RETURN;
    ELSIF cardinality(policies) = 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'the list of policies is empty',
            HINT = 'Leave it out to mean every policy.';
    END IF;
    PERFORM CASE WHEN retention._has_planner()
        THEN retention._ask('run.check_known', jsonb_build_object(
            'name', coalesce(unknown.name, ''), 'names', ARRAY(SELECT p.name FROM retention._policy AS p)))
        ELSE retention._refuse('42704', format('policy "%s" does not exist', unknown.name), NULL, 'See retention.policies.')
    END
    FROM (SELECT unnest(policies) EXCEPT SELECT p.name FROM retention._policy AS p) AS unknown (name);
END
$$;

CREATE OR REPLACE FUNCTION retention._checked_table(target regclass)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    problem constant text := (
        SELECT CASE
            WHEN c.relkind = 'f' THEN 'is a foreign table, whose changes would not commit with the audit'
            WHEN c.relkind NOT IN ('r', 'p') THEN 'is not a table'
            WHEN c.relpersistence = 't' THEN 'is temporary'
            WHEN c.relnamespace::regnamespace::text IN ('pg_catalog', 'information_schema', 'retention')
                THEN 'belongs to PostgreSQL or to pg_retention'
            ELSE '' END
        FROM pg_class AS c WHERE c.oid = target);
BEGIN
    PERFORM retention._refuse_chunk_or_aggregate(target);
    IF problem IS DISTINCT FROM '' THEN
        RAISE wrong_object_type USING
            MESSAGE = coalesce(target::text || ' ' || problem, 'no table was named'),
            HINT = 'Name a table of the application.';
    END IF;
    RETURN target::text;
END
$$;

-- The most characters in the id of a subject.
CREATE OR REPLACE FUNCTION retention._longest_id()
RETURNS integer
LANGUAGE sql IMMUTABLE
AS $$ SELECT 1000 $$;
