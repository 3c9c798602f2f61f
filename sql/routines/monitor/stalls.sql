-- Stalls that the catalog and the scheduler's own records show. Each makes its policy `behind` in status,
-- and is an error in doctor.

-- An interrupted DETACH CONCURRENTLY leaves a partition whose rows no scan of its table returns.
CREATE OR REPLACE FUNCTION retention._half_detached_partitions()
RETURNS TABLE (policy text, stall retention.finding)
LANGUAGE sql STABLE
AS $$
    SELECT p.name, ROW('error', n.partition,
        format('partition %s is half detached, so its rows are hidden and never expire; run %s', n.partition, f.fix),
        f.fix || ';')::retention.finding
    FROM pg_inherits AS i,
        LATERAL (SELECT retention._partition_name(i.inhrelid), retention._partition_name(i.inhparent))
            AS n (partition, parent),
        format('ALTER TABLE %s DETACH PARTITION %s FINALIZE', n.parent, n.partition) AS f (fix),
        LATERAL (SELECT a.relid::oid FROM pg_partition_ancestors(i.inhparent) AS a) AS above (rel),
        retention._policy AS p
    WHERE i.inhdetachpending AND p.target = retention._partition_name(above.rel)
$$;

-- The columns of type oid that a policy deletes or overwrites with no trigger to unlink their large objects.
CREATE OR REPLACE FUNCTION retention._large_object_columns()
RETURNS TABLE (policy text, rel oid, column_name text, stall retention.finding)
LANGUAGE sql STABLE
AS $$
    WITH changed (policy, rel, column_name) AS (
        SELECT p.name, o.rel, unnest(retention._unmanaged_large_objects(o.rel, 'DELETE'))
        FROM retention._owned_by(ARRAY(SELECT to_regclass(x.target) FROM retention._policy AS x), upwards => false) AS o
        JOIN retention._policy AS p ON to_regclass(p.target) = o.start AND p.type <> 'clear'
        UNION
        SELECT p.name, to_regclass(p.target), c.name
        FROM retention._policy AS p,
            unnest(retention._unmanaged_large_objects(to_regclass(p.target), 'UPDATE')) AS c (name)
        WHERE p.type = 'clear' AND c.name IN (
            SELECT jsonb_array_elements_text(p.compiled -> 'columns')
            UNION ALL SELECT jsonb_object_keys(p.compiled -> 'set_to')))
    SELECT c.policy, c.rel, c.column_name, ROW('error', c.rel::regclass::text,
        format('large objects named by column "%s" of %s stay readable after policy "%s" has removed the names; '
            'add a trigger that unlinks them, and remove those left so far with vacuumlo',
            c.column_name, c.rel::regclass, c.policy),
        format(E'CREATE EXTENSION IF NOT EXISTS lo;\n'
            'CREATE TRIGGER %I BEFORE UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION lo_manage(%L);',
            'unlink_' || c.column_name, c.rel::regclass, c.column_name))::retention.finding
    FROM changed AS c
$$;

-- An oid column may name something else, such as tables. An empty one may have been purged already.
CREATE OR REPLACE FUNCTION retention._may_name_large_objects(policy retention._policy, rel oid, column_name text)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN (SELECT retention._query(NULL::boolean, retention._partition_context(policy), format(
        'SELECT bool_or(EXISTS (SELECT FROM pg_catalog.pg_largeobject_metadata AS m WHERE m.oid = s.name)) '
        'FROM (SELECT %1$I::oid FROM %2$s WHERE %1$I IS NOT NULL LIMIT 100) AS s (name)', column_name, rel::regclass)))
        IS NOT FALSE;
EXCEPTION WHEN OTHERS THEN
    -- The policy's own probe says what is wrong with its table.
    RETURN true;
END
$$;

CREATE OR REPLACE FUNCTION retention._leaked_large_objects()
RETURNS TABLE (policy text, stall retention.finding)
LANGUAGE plpgsql
AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_largeobject_metadata) THEN
        RETURN QUERY
        SELECT c.policy, c.stall FROM retention._large_object_columns() AS c
        JOIN retention._policy AS p ON p.name = c.policy
        WHERE retention._may_name_large_objects(p, c.rel, c.column_name);
    END IF;
END
$$;

-- Statements that make the BEFORE DELETE triggers of these tables pass over a purge, and over nothing else.
CREATE OR REPLACE FUNCTION retention._exempting_purges(tables oid[])
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    is_no_purge constant text := format('current_query() !~* %L', '^\s*CALL\s+retention\.(purge|maintain)');
BEGIN
    -- ROW, BEFORE and DELETE are bits 1, 2 and 8.
    RETURN (
        SELECT string_agg(regexp_replace(CASE WHEN g.tgqual IS NULL
                THEN replace(d.made, ' FOR EACH ROW EXECUTE ', format(' FOR EACH ROW WHEN (%s) EXECUTE ', is_no_purge))
                ELSE replace(d.made, ' FOR EACH ROW WHEN (', format(' FOR EACH ROW WHEN (%s AND ', is_no_purge)) END,
            '^CREATE', 'CREATE OR REPLACE') || ';', E'\n' ORDER BY g.tgname)
        FROM pg_trigger AS g JOIN pg_proc AS f ON f.oid = g.tgfoid, pg_get_triggerdef(g.oid) AS d (made)
        WHERE g.tgrelid = ANY (tables) AND g.tgtype & 11 = 11 AND g.tgenabled IN ('O', 'A') AND g.tgparentid = 0
            AND f.pronamespace <> 'retention'::regnamespace AND f.proname <> 'lo_manage'
            AND strpos(d.made, 'current_query()') = 0);
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END
$$;

-- Rows that the last purge should have taken, but that a trigger vetoed or an error stopped.
CREATE OR REPLACE FUNCTION retention._stuck_rows()
RETURNS TABLE (policy text, stall retention.finding)
LANGUAGE sql STABLE
AS $$
    SELECT p.name, ROW('error', p.target,
        format('policy "%s" could not remove %s: %s', p.name, retention._rows(s.stuck), s.stuck_because),
        coalesce(
            CASE WHEN s.last_outcome IS DISTINCT FROM 'failed' AND p.type <> 'clear' THEN retention._exempting_purges(
                retention._with_descendants(ARRAY(
                    SELECT o.rel FROM retention._owned_by(ARRAY[to_regclass(p.target)::oid], upwards => false) AS o)))
            END,
            format('SELECT retention.explain_policy(%L);', p.name)))::retention.finding
    FROM retention._policy_state AS s JOIN retention._policy AS p ON p.name = s.policy
    WHERE s.stuck > 0
$$;

-- What the search after each policy's last finished purge found, unless the policy has been changed since.
CREATE OR REPLACE FUNCTION retention._stalls_of_last_purge()
RETURNS TABLE (policy text, stall retention.finding)
LANGUAGE sql STABLE
AS $$
    SELECT f.policy, ROW('error', f.target, f.problem, f.fix)::retention.finding
    FROM retention._found_stall AS f JOIN retention._policy AS p ON p.name = f.policy
    WHERE f.late_at <= statement_timestamp()
        AND f.found_at >= coalesce(retention._unless_future(p.changed_at), '-infinity')
$$;

-- A statement that gives a partition the policy of one beside it.
CREATE OR REPLACE FUNCTION retention._like_its_sibling(rel oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('SELECT retention.set_%s_policy(%L, %L, %s);', p.type, own.relname, rel::regclass, (
        SELECT string_agg(format('%I => %L', a.key, CASE jsonb_typeof(a.value)
            WHEN 'array' THEN ARRAY(SELECT jsonb_array_elements_text(a.value))::text ELSE a.value #>> '{}' END), ', ')
        FROM jsonb_each(p.arguments) AS a))
    FROM pg_class AS own
    JOIN pg_inherits AS mine ON mine.inhrelid = own.oid
    JOIN pg_inherits AS theirs ON theirs.inhparent = mine.inhparent
    JOIN retention._policy AS p ON to_regclass(p.target) = theirs.inhrelid
    WHERE own.oid = rel AND (p.type <> 'partition' OR own.relkind = 'p')
        AND NOT EXISTS (SELECT FROM retention._policy AS x WHERE x.name = own.relname::text)
    ORDER BY p.type = 'clear', p.name LIMIT 1
$$;

-- Tenants that are partitioned by time like one that a policy rotates, and that no policy rotates. Other partitions
-- with no policy get only a warning, since a table that is divided by state, say, often keeps some on purpose.
CREATE OR REPLACE FUNCTION retention._unrotated_tenants()
RETURNS TABLE (policy text, stall retention.finding)
LANGUAGE sql STABLE
AS $$
    SELECT DISTINCT ON (u.rel) p.name, ROW('error', u.rel::regclass::text,
        format('no policy covers %s, though policy "%s" rotates the partition beside it', u.rel::regclass, p.name),
        retention._like_its_sibling(u.rel))::retention.finding
    FROM retention._uncovered_partitions() AS u
    JOIN pg_partitioned_table AS key ON key.partrelid = u.rel AND key.partstrat = 'r'
    JOIN pg_inherits AS mine ON mine.inhrelid = u.rel
    JOIN pg_inherits AS theirs ON theirs.inhparent = mine.inhparent
    JOIN retention._policy AS p ON to_regclass(p.target) = theirs.inhrelid AND p.type = 'partition'
    WHERE EXISTS (SELECT FROM retention._policy AS x WHERE x.type = 'partition')
    ORDER BY u.rel, p.name
$$;

CREATE OR REPLACE FUNCTION retention._stopped_by_lost_keys()
RETURNS TABLE (policy text, stall retention.finding)
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM retention._covering_key) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT DISTINCT p.name, ROW('error', l.rel::text,
        retention._describe_lost_key(l.known, l.rel) || '; add it again, or declare a subject or a link in its place',
        format('SELECT retention.forget_key(%L, %L, approval => ''REFERENCE''); -- only if those rows may go',
            l.rel, (l.known).name))::retention.finding
    FROM retention._lost_keys() AS l
    JOIN retention._policy AS p ON l.rel = ANY (retention._tables_around(to_regclass(p.target)));
END
$$;

-- Trims leave their log lines to a tick or a purge.
CREATE OR REPLACE FUNCTION retention._unlogged_trims()
RETURNS TABLE (policy text, stall retention.finding)
LANGUAGE sql STABLE
AS $$
    SELECT p.name, ROW('error', p.target, q.problem, 'CALL retention.maintain();')::retention.finding
    FROM (SELECT CASE
        WHEN retention._log_queue_is_stuck()
            THEN 'the lines of trims could not be written to the system log, so nothing is trimmed; repair the log'
        WHEN retention._log_queue_is_overdue()
            THEN 'no tick has written the lines of trims to the system log for too long; schedule maintain()'
        END) AS q (problem)
    JOIN retention._policy AS p ON p.compiled ->> 'keep_newest' IS NOT NULL
    WHERE q.problem IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION retention._known_stalls()
RETURNS TABLE (policy text, stall retention.finding)
LANGUAGE plpgsql
AS $$
BEGIN
    -- Planning these takes far longer than seeing that they have nothing to find.
    IF EXISTS (SELECT FROM retention._policy_state AS s WHERE s.stuck > 0) THEN
        RETURN QUERY SELECT * FROM retention._stuck_rows();
    END IF;
    IF EXISTS (SELECT FROM retention._found_stall) THEN
        RETURN QUERY SELECT * FROM retention._stalls_of_last_purge();
    END IF;
    IF EXISTS (SELECT FROM pg_inherits AS i WHERE i.inhdetachpending) THEN
        RETURN QUERY SELECT * FROM retention._half_detached_partitions();
    END IF;
    RETURN QUERY SELECT * FROM retention._leaked_large_objects();
    IF retention._has_policy_on_a_partition() THEN
        RETURN QUERY SELECT * FROM retention._unrotated_tenants();
    END IF;
    RETURN QUERY SELECT * FROM retention._stopped_by_lost_keys();
    IF EXISTS (SELECT FROM retention._log_queue) THEN
        RETURN QUERY SELECT * FROM retention._unlogged_trims();
    END IF;
END
$$;

-- Why the job that schedule() made no longer reaches this database; NULL if it does, or if there was none.
CREATE OR REPLACE FUNCTION retention._job_problem()
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    scheduled constant retention._history := retention._last_schedule();
    ticked constant timestamptz := (SELECT retention._unless_future(s.last_tick) FROM retention._scheduler AS s);
    rebound constant timestamptz := (SELECT max(h.changed_at) FROM retention._history AS h WHERE h.object = 'database');
    own_hosts constant text[] := retention._own_hosts();
    is_missing boolean;
    is_misdirected boolean;
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN NULL;
    ELSIF retention._cron_is_absent() THEN
        is_missing := true;
    ELSIF retention._cron_is_here() THEN
        is_missing := retention._ask_cron('SELECT count(*) FILTER (WHERE active) FROM ' || retention._our_jobs()) = 0;
        is_misdirected := retention._ask_cron(format(
            'SELECT count(*) FROM %s AND active AND NOT (nodename = ANY (%L) AND nodeport = %s)',
            retention._our_jobs(), own_hosts, current_setting('port'))) > 0;
    ELSIF scheduled.change = 'scheduled' THEN
        -- Asking another database would take a connection and a write, so the record of the job has to tell.
        is_missing := retention._is_restored_since(scheduled) AND (ticked > rebound) IS NOT TRUE;
        is_misdirected := scheduled.after ->> 'host' <> ALL (own_hosts)
            OR scheduled.after ->> 'port' <> current_setting('port');
    END IF;
    RETURN CASE
        WHEN is_misdirected AND retention._cron_setting('use_background_workers') = 'off'
            THEN 'the pg_cron job has the host or port of another server, so it never runs here'
        -- Ticks may come from elsewhere by now.
        WHEN is_missing AND scheduled.change = 'scheduled' AND (
            ticked > greatest(rebound, now() - retention._setting('purge_interval')::interval)) IS NOT TRUE
            THEN 'this database was scheduled, but its pg_cron job is gone or inactive'
    END;
END
$$;
