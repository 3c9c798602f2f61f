-- Dropping the extension discards the holds and the audit, so it takes a deliberate step while there are any.
--
-- An event trigger learns what a command dropped only afterwards, and by then ours would have gone with the
-- extension. So before each command that could drop it, we set one up outside it, for that command alone.

CREATE OR REPLACE FUNCTION retention._drop_watcher()
RETURNS name
LANGUAGE sql STABLE
AS $$
    SELECT 'pg_retention_watch_' || pg_backend_pid()
$$;

-- What would be lost, in words; NULL if nothing would.
CREATE OR REPLACE FUNCTION retention._lost_by_a_drop()
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT nullif(concat_ws(' and ',
        (SELECT CASE WHEN count(*) = 1 THEN 'an active hold' WHEN count(*) > 1 THEN count(*) || ' active holds' END
         FROM retention._hold WHERE released_at IS NULL),
        (SELECT 'the audit' FROM retention._audit LIMIT 1)), '')
$$;

-- The first hold may be about to commit, or be newer than our snapshot. Dropping the application's own schemas
-- should not wait for it, so that is refused instead if it turns out to take the extension along.
CREATE OR REPLACE FUNCTION retention._about_to_be_lost(may_wait boolean)
RETURNS text
LANGUAGE plpgsql
AS $$
BEGIN
    IF may_wait THEN
        LOCK TABLE retention._hold IN SHARE MODE;
    ELSE
        LOCK TABLE retention._hold IN SHARE MODE NOWAIT;
    END IF;
    RETURN coalesce(retention._lost_by_a_drop(), CASE WHEN retention._has_one_snapshot()
        AND (retention._snapshot_is_stale('retention._gate') OR pg_relation_size('retention._audit') > 0)
        THEN 'any holds and audit that are newer than this transaction' END);
EXCEPTION WHEN lock_not_available THEN
    RETURN 'a hold that is being placed';
END
$$;

CREATE OR REPLACE FUNCTION retention._watch_for_drop()
RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
-- The watcher is of no concern to other event triggers, or to other nodes.
SET session_replication_role = replica
SET "citus.enable_ddl_propagation" = off
AS $$
DECLARE
    watcher constant name := retention._drop_watcher();
    is_allowed constant boolean := lower(current_setting('pg_retention.allow_drop', true)) IN ('on', 'true');
    hint constant text := 'Save what you need with pg_dump. Then SET pg_retention.allow_drop = on, and try again.';
    call_stack text;
    refusal text;
BEGIN
    -- PostgreSQL drops no table of ours while its triggers are waiting for the commit.
    IF TG_TAG = 'DROP EXTENSION' THEN
        SET CONSTRAINTS retention.prepare_trims, retention.renew_check IMMEDIATE;
    END IF;
    -- A restore with --clean drops the extension in order to load it again.
    IF is_allowed OR retention._is_restoring() OR EXISTS (SELECT FROM pg_event_trigger AS t WHERE t.evtname = watcher)
        -- Only a superuser, or a member of one, can own the extension or anything that it rests on.
        OR NOT EXISTS (SELECT FROM pg_roles AS r WHERE r.rolsuper AND pg_has_role(session_user, r.oid, 'MEMBER')) THEN
        RETURN;
    END IF;
    GET DIAGNOSTICS call_stack = PG_CONTEXT;
    refusal := 'cannot drop extension pg_retention, because that would discard '
        || coalesce(retention._lost_by_a_drop(), retention._about_to_be_lost(may_wait => TG_TAG <> 'DROP SCHEMA'));
    IF refusal IS NULL THEN
        RETURN;
    -- The watcher is written in PL/pgSQL, and would go with it.
    ELSIF concat(current_query(), call_stack) ~* 'drop\s+extension[\w\s,"]*\mplpgsql\M' THEN
        RAISE object_in_use USING MESSAGE = refusal, HINT = hint;
    END IF;
    -- DROP OWNED cannot take what belongs to the cluster's first superuser, whose OID is 10.
    EXECUTE format($ddl$
        CREATE FUNCTION pg_catalog.%1$I() RETURNS event_trigger LANGUAGE plpgsql AS $body$
        BEGIN
            IF NOT EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'pg_retention') THEN
                RAISE object_in_use USING MESSAGE = %2$L, HINT = %4$L;
            END IF;
        END
        $body$;
        CREATE EVENT TRIGGER %1$I ON sql_drop EXECUTE FUNCTION pg_catalog.%1$I();
        ALTER EVENT TRIGGER %1$I ENABLE ALWAYS;
        ALTER EVENT TRIGGER %1$I OWNER TO %3$s;
        ALTER FUNCTION pg_catalog.%1$I OWNER TO %3$s
    $ddl$, watcher, refusal, 10::regrole, hint);
END
$$;

CREATE OR REPLACE FUNCTION retention._stop_watching_for_drop()
RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET session_replication_role = replica
SET "citus.enable_ddl_propagation" = off
AS $$
DECLARE
    watcher constant name := retention._drop_watcher();
BEGIN
    IF EXISTS (SELECT FROM pg_event_trigger AS t WHERE t.evtname = watcher) THEN
        EXECUTE format('DROP EVENT TRIGGER %1$I; DROP FUNCTION pg_catalog.%1$I', watcher);
    END IF;
END
$$;

-- Event triggers have no CREATE OR REPLACE.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = 'pg_retention_before_drop') THEN
        CREATE EVENT TRIGGER pg_retention_before_drop ON ddl_command_start
        WHEN TAG IN ('DROP EXTENSION', 'DROP SCHEMA', 'DROP OWNED') EXECUTE FUNCTION retention._watch_for_drop();
        CREATE EVENT TRIGGER pg_retention_after_drop ON ddl_command_end
        WHEN TAG IN ('DROP EXTENSION', 'DROP SCHEMA', 'DROP OWNED')
        EXECUTE FUNCTION retention._stop_watching_for_drop();
        ALTER EVENT TRIGGER pg_retention_before_drop ENABLE ALWAYS;
        ALTER EVENT TRIGGER pg_retention_after_drop ENABLE ALWAYS;
    END IF;
END
$$;
