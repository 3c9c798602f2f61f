-- What the event triggers note for holds: the keys that a command may drop, and the names that it has changed.
--
-- A key can come to matter in many ways, some of them far from its own table, but it goes only by a few commands.
-- So keys are remembered just before those, and no other migration pays for it.

-- Our own commands have been judged already, and partitions take thousands of them.
CREATE OR REPLACE FUNCTION retention._is_own_ddl()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    call_stack text;
BEGIN
    GET DIAGNOSTICS call_stack = PG_CONTEXT;
    RETURN strpos(call_stack, 'retention._as_author(') > 0;
END
$$;

-- All the text in which the running DDL could stand. PostgreSQL tells an event trigger only its tag.
CREATE OR REPLACE FUNCTION retention._ddl_text()
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    call_stack text;
BEGIN
    GET DIAGNOSTICS call_stack = PG_CONTEXT;
    IF split_part(call_stack, E'\n', -1) ~ 'retention\._(before_ddl|extend_guards)\(' THEN
        RETURN coalesce(current_query(), '');
    END IF;
    -- The stack quotes dynamic SQL and the statements of procedural languages, but only names an SQL function.
    RETURN concat_ws(' ', current_query(), call_stack, (
        SELECT string_agg(f.prosrc, ' ') FROM pg_proc AS f JOIN pg_language AS l ON l.oid = f.prolang
        WHERE f.oid >= 16384 AND l.lanname = 'sql' AND f.pronamespace <> 'retention'::regnamespace
            AND strpos(call_stack, f.proname) > 0));
END
$$;

CREATE OR REPLACE FUNCTION retention._mentions(command text, object name)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN strpos(lower(command), s.name) > 0
        -- PostgreSQL cuts a long name short, so the command may spell out more of it.
        THEN octet_length(object::text) >= 60
            OR lower(command) ~ ('(^|\W)' || regexp_replace(s.name, '([][\\^$.|?*+(){}])', '\\\1', 'g') || '(\W|$)') END
    FROM lower(replace(object::text COLLATE "default", '"', '""')) AS s (name)
$$;

-- Whether a command names a key, its columns, or what makes them NOT NULL, which has a name since PostgreSQL 18.
CREATE OR REPLACE FUNCTION retention._mentions_key(command text, key pg_constraint)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM unnest(retention._column_names(key.conrelid, key.conkey) || key.conname::text || ARRAY(
            SELECT n.conname::text FROM pg_constraint AS n
            WHERE n.conrelid = key.conrelid AND n.contype = 'n' AND n.conkey <@ key.conkey)) AS part (name)
        WHERE retention._mentions(command, part.name));
END
$$;

-- The tables that a command names, of those that have keys or partitions. A migration can be long and a schema wide,
-- so plain names are looked up among its words.
CREATE OR REPLACE FUNCTION retention._mentioned_tables(command text)
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        SELECT c.oid FROM pg_class AS c
        WHERE (c.relhastriggers OR c.relhassubclass OR c.relispartition) AND c.relkind IN ('r', 'p')
            AND CASE WHEN c.relname ~ '^[a-z0-9_]{1,59}$'
                THEN c.relname::text IN (SELECT regexp_split_to_table(lower(command COLLATE "C"), '[^a-z0-9_]+'))
                ELSE retention._mentions(command, c.relname) END);
END
$$;

-- The foreign keys that a command on a table could drop or loosen.
CREATE OR REPLACE FUNCTION retention._mentioned_keys(command text)
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    cascades constant boolean := command ~* '\mcascade\M';
    tables constant oid[] := retention._with_descendants(retention._mentioned_tables(command));
BEGIN
    RETURN ARRAY(
        SELECT k.oid FROM pg_constraint AS k WHERE k.conrelid = ANY (tables) AND k.contype = 'f' AND k.conparentid = 0
            AND (cascades OR retention._mentions_key(command, k))
        UNION
        -- A key to a partitioned table goes with any one of its partitions.
        SELECT k.oid FROM pg_constraint AS k WHERE cascades AND k.contype = 'f' AND k.conparentid = 0
            AND retention._root(k.confrelid) IN (SELECT retention._root(unnest(tables))));
END
$$;

-- That form cannot cascade, and fails in a transaction that has written. It is always alone in its query.
CREATE OR REPLACE FUNCTION retention._drops_index_concurrently()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT (current_query() ~* format('^%1$s*drop%1$s+index%1$s+concurrently\M', gap.pattern)) IS TRUE
    -- White space or a comment.
    FROM (VALUES ('(?:\s|--[^\n]*\n|/\*(?:(?!/\*|\*/).)*\*/)')) AS gap (pattern)
$$;

-- Whether the script of an extension that matches the pattern may be running. Scripts run with this setting off.
CREATE OR REPLACE FUNCTION retention._is_in_script(command text, extension text)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT NOT current_setting('check_function_bodies')::boolean
        AND command ~* ('\m(create|alter)\s+extension\M\s*' || extension)
$$;

CREATE OR REPLACE FUNCTION retention._remember_keys_before(tag text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    command text;
    keys oid[];
BEGIN
    IF NOT retention._covers_anything() OR retention._is_own_ddl() THEN
        RETURN;
    END IF;
    command := retention._ddl_text();
    IF retention._is_in_script(command, '"?pg_retention\M') OR retention._drops_index_concurrently() THEN
        RETURN;
    END IF;
    IF tag = 'ALTER TABLE' AND command ~* '\m(detach|no\s+inherit)\M' THEN
        PERFORM retention._remember_detached(command);
    END IF;
    -- The statements of an extension's script are not shown, so they could drop any key.
    IF NOT retention._is_in_script(command, '') THEN
        IF command !~* (CASE WHEN tag IN ('ALTER TABLE', 'ALTER DOMAIN')
            THEN '\m(drop(?!\s+default\M)|type)\M' ELSE '\mcascade\M' END) THEN
            keys := '{}';
        ELSIF tag IN ('ALTER TABLE', 'DROP TABLE') THEN
            keys := retention._mentioned_keys(command);
        END IF;
        -- A partition takes its own keys away, and with them a subject that they gave to the other partitions.
        IF tag = 'DROP TABLE' OR (tag = 'ALTER TABLE' AND command ~* '\mdetach\M') THEN
            keys := keys || ARRAY(
                SELECT k.oid FROM unnest(retention._with_descendants(retention._mentioned_tables(command))) AS t (rel)
                JOIN pg_constraint AS k ON k.conrelid = t.rel
                WHERE k.contype = 'f' AND k.conparentid = 0 AND retention._root(t.rel) <> t.rel);
        END IF;
    END IF;
    IF keys IS DISTINCT FROM '{}' THEN
        PERFORM retention._remember_all_keys(keys);
    END IF;
END
$$;

-- A dump that is made before the next tick must know the new name of a held table.
CREATE OR REPLACE FUNCTION retention._note_renames_after()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    command constant text := CASE WHEN NOT (retention._is_own_ddl() OR retention._is_restoring())
        THEN retention._ddl_text() END;
BEGIN
    IF command ~* '\m(rename|schema|extension)\M' AND NOT retention._is_in_script(command, '"?pg_retention\M') THEN
        PERFORM retention._note_renames();
    END IF;
END
$$;
