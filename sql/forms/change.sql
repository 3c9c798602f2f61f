-- For `pg-retention change-form`, which drops one form and installs the other between these two calls.

CREATE TEMPORARY TABLE to_put_back (
    step bigint GENERATED ALWAYS AS IDENTITY,
    statement text NOT NULL
);

CREATE FUNCTION pg_temp.later(statement text)
RETURNS void
LANGUAGE sql
AS $$ INSERT INTO pg_temp.to_put_back (statement) VALUES (statement) $$;

-- As text, since the types of some columns are about to be dropped.
CREATE FUNCTION pg_temp.set_table_aside(rel regclass)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    aside constant text := 'pg_temp.aside_' || rel::oid;
    columns record;
BEGIN
    SELECT string_agg(quote_ident(a.attname), ', ') AS names, string_agg(format('%I::text', a.attname), ', ') AS texts,
        string_agg(format('%I::%s', a.attname, format_type(a.atttypid, a.atttypmod)), ', ') AS typed
    INTO columns
    FROM pg_attribute AS a WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = '';
    EXECUTE format('LOCK TABLE %s', rel);
    EXECUTE format('CREATE TABLE %s AS SELECT %s FROM %s', aside, columns.texts, rel);
    PERFORM pg_temp.later(format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s',
        rel, columns.names, columns.typed, aside));
END
$$;

CREATE FUNCTION pg_temp.set_aside(to_managed boolean)
RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET extra_float_digits = 1
AS $$
BEGIN
    IF to_managed THEN
        -- A job of pg_cron has no planner, and the command chooses its own folder for the log.
        PERFORM retention.unschedule() WHERE (retention._last_schedule()).change = 'scheduled';
        DELETE FROM retention._setting AS s WHERE s.name = 'system_log';
    ELSE
        -- The owner needed no level so far. Without one, its policies would stop.
        PERFORM pg_temp.later(format('GRANT USAGE ON TYPE retention._level_operator TO %I', r.rolname))
        FROM pg_namespace AS n JOIN pg_roles AS r ON r.oid = n.nspowner WHERE n.nspname = 'retention' AND NOT r.rolsuper;
    END IF;
    PERFORM pg_temp.set_table_aside(c.oid) FROM pg_class AS c
    WHERE c.oid IN (SELECT retention._dumped_relations()) AND c.relkind = 'r';
    PERFORM pg_temp.later(format('SELECT setval(%L, %s)', s.seqrelid::regclass, pg_sequence_last_value(s.seqrelid)))
    FROM pg_sequence AS s
    WHERE s.seqrelid IN (SELECT retention._dumped_relations()) AND pg_sequence_last_value(s.seqrelid) IS NOT NULL;
    -- The application's tables stay as they are. A database that was paused as a copy remains so.
    PERFORM pg_temp.later('UPDATE retention._home SET database_identity = retention._database_identity()')
    WHERE retention._oids_are_ours();
    PERFORM pg_temp.later('UPDATE retention._home SET timeline = '
        || CASE WHEN retention._is_on_new_timeline() THEN '''unknown''' ELSE 'retention._timeline()' END);
    PERFORM pg_temp.later(format('GRANT USAGE ON TYPE retention.%I TO %I', '_level_' || a.level, a.role))
    FROM retention.access AS a;
    -- The guards.
    PERFORM pg_temp.later(concat_ws('; ', pg_get_triggerdef(t.oid),
        format('ALTER TABLE %s %s TRIGGER %I', t.tgrelid::regclass, CASE t.tgenabled
            WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA' WHEN 'D' THEN 'DISABLE' ELSE 'ENABLE' END,
            t.tgname),
        format('COMMENT ON TRIGGER %I ON %s IS %L', t.tgname, t.tgrelid::regclass, obj_description(t.oid, 'pg_trigger'))))
    FROM pg_trigger AS t JOIN pg_proc AS p ON p.oid = t.tgfoid JOIN pg_class AS c ON c.oid = t.tgrelid
    WHERE p.pronamespace = 'retention'::regnamespace AND c.relnamespace <> p.pronamespace AND t.tgparentid = 0;
END
$$;

CREATE FUNCTION pg_temp.put_back()
RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
-- Our triggers and keys must not fire on rows that they have seen before.
SET session_replication_role = replica
-- See _is_restoring().
SET check_function_bodies = off
SET row_security = off
AS $$
DECLARE
    statement text;
BEGIN
    FOREACH statement IN ARRAY ARRAY(SELECT p.statement FROM pg_temp.to_put_back AS p ORDER BY p.step) LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM retention._grant_entitlements();
    PERFORM retention._make_missing_runners();
END
$$;
