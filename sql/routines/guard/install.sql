-- Placing and removing guards. The triggers are their only record, so they follow renames and dumps.

-- The second argument of the DELETE trigger tells a table that was asked for from one that it needs.
CREATE OR REPLACE FUNCTION retention._guard_triggers()
RETURNS TABLE (rel oid, name name, is_enabled boolean, author name, is_asked boolean)
LANGUAGE sql STABLE
AS $$
    SELECT g.tgrelid, g.tgname, g.tgenabled IN ('O', 'A'), a[1]::name, a[2] IS NOT NULL
    FROM pg_trigger AS g, retention._trigger_arguments(g.tgargs) AS a
    WHERE g.tgfoid = to_regproc('retention._guard')
$$;

-- The triggers that a guard on one table needs. A cascade has removed the owner by the time that a
-- child's trigger fires, and the child by the time that the owner's does, so each answers for itself.
CREATE OR REPLACE FUNCTION retention._guard_needs(asked oid)
RETURNS TABLE (rel oid, name name)
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE relation AS MATERIALIZED (SELECT * FROM retention._relations() AS r WHERE r.owns),
    removed AS MATERIALIZED (SELECT o.rel FROM retention._owned_by(ARRAY[asked]) AS o),
    with_owners (rel) AS (
        SELECT rel FROM removed
        UNION
        SELECT r.parent FROM with_owners AS w JOIN relation AS r ON r.child = w.rel
    ), need (rel, event) AS (
        SELECT w.rel, unnest('{delete, truncate}'::text[]) FROM with_owners AS w
        UNION
        SELECT retention._root(k.conrelid), unnest('{unset, truncate}'::text[]) FROM pg_constraint AS k
        WHERE k.contype = 'f' AND k.confdeltype IN ('n', 'd')
            AND retention._root(k.confrelid) IN (SELECT rel FROM removed)
    )
    SELECT DISTINCT m.rel, ('pg_retention_guard_' || n.event)::name
    FROM need AS n, unnest(retention._partition_tree(n.rel)) AS m (rel)
    WHERE EXISTS (SELECT FROM pg_class AS c WHERE c.oid = m.rel)
$$;

CREATE OR REPLACE FUNCTION retention._assert_may_guard(role_name name, rel regclass)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    root constant regclass := retention._root(rel);
BEGIN
    IF has_table_privilege(role_name, root, 'TRIGGER') IS NOT TRUE THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" may not change the triggers of %s', role_name, root),
            HINT = format('GRANT TRIGGER ON %s TO %I.', root, role_name);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._put_guard_trigger(rel regclass, trigger_name name, author name, is_asked boolean)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._checked_table(rel);
    EXECUTE format('CREATE OR REPLACE TRIGGER %I %s EXECUTE FUNCTION retention._guard(%L%s)',
        trigger_name,
        format(CASE trigger_name
            WHEN 'pg_retention_guard_delete' THEN 'AFTER DELETE ON %s REFERENCING OLD TABLE AS gone'
            WHEN 'pg_retention_guard_truncate' THEN 'BEFORE TRUNCATE ON %s'
            -- A foreign key acts from inside a trigger, so the application's own updates call nothing.
            ELSE 'AFTER UPDATE ON %s REFERENCING OLD TABLE AS gone NEW TABLE AS kept WHEN (pg_trigger_depth() > 0)'
        END, rel),
        author, CASE WHEN is_asked THEN ', ''asked''' END);
END
$$;

-- Raises if the guard's author could not run its check once a hold is placed.
CREATE OR REPLACE FUNCTION retention._check_guard(rel regclass, author name)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    query jsonb;
BEGIN
    PERFORM retention._command(jsonb_build_object('role', author, 'search_path', 'pg_catalog, pg_temp'),
        format('EXPLAIN SELECT 1 FROM %s', rel));
    query := retention._guard_query(rel, 'DELETE', author, '{"any_hold": true}');
    PERFORM retention._command(query -> 'context', 'EXPLAIN ' || (query ->> 'statement')) WHERE query IS NOT NULL;
END
$$;

CREATE OR REPLACE FUNCTION retention._place_guard(target regclass, author retention._caller)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
DECLARE
    asked constant regclass := retention._root(retention._checked_table(target)::regclass);
    changed bigint;
    tables regclass[];
BEGIN
    PERFORM retention._begin_declaring(author, '{}');
    tables := ARRAY(SELECT DISTINCT retention._root(n.rel) FROM retention._guard_needs(asked) AS n ORDER BY 1);
    PERFORM retention._assert_may_guard(author, t.rel) FROM unnest(tables) AS t (rel);
    PERFORM retention._bound_lock_waits();
    SELECT count(retention._put_guard_trigger(n.rel, n.name, _place_guard.author, w.is_asked)) INTO changed
    FROM retention._guard_needs(asked) AS n LEFT JOIN retention._guard_triggers() AS g USING (rel, name),
        LATERAL (SELECT g.is_asked IS TRUE OR (n.rel = asked AND n.name = 'pg_retention_guard_delete')) AS w (is_asked)
    WHERE (g.is_enabled, g.author, g.is_asked) IS DISTINCT FROM (true, _place_guard.author::name, w.is_asked);
    PERFORM retention._check_guard(t.rel, author) FROM unnest(tables) AS t (rel);
    IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'pg_retention_guard') THEN
        CREATE EVENT TRIGGER pg_retention_guard ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE')
        EXECUTE FUNCTION retention._extend_guards();
    END IF;
    IF changed = 0 THEN
        RETURN;
    END IF;
    PERFORM retention._note_change('guard', asked::text, NULL, jsonb_build_object('tables', tables::text[]));
    IF EXISTS (
        SELECT FROM retention._subject AS s WHERE s.target = ANY (tables::text[]) AND s.compiled -> 'reads' <> '[]'
    ) THEN
        RAISE WARNING USING
            MESSAGE = 'a subject of a guarded table reads another table',
            DETAIL = 'If one statement deletes from both, the guard cannot tell whom the rows belonged to.',
            HINT = 'Declare the subject on the other table too, and guard it.';
    END IF;
    IF tables <> ARRAY[target] THEN
        RAISE NOTICE 'also guarding %, since a statement there could take held rows of %',
            array_to_string(array_remove(tables, target), ', '), target;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention.guard(target regclass)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._place_guard(target, current_user)
$$;
COMMENT ON FUNCTION retention.guard IS
'Adds triggers that make anyone''s DELETE or TRUNCATE of held rows fail, to a table and those it cascades from and to.';

CREATE OR REPLACE FUNCTION retention._remove_guard(target regclass, caller retention._caller)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
DECLARE
    root constant regclass := retention._root(retention._checked_table(target)::regclass);
    asked record;
    spare record;
BEGIN
    PERFORM retention._assert_may_guard(caller, root);
    PERFORM retention._close_gate();
    PERFORM retention._bound_lock_waits();
    SELECT * INTO asked FROM retention._guard_triggers() AS g WHERE g.is_asked AND retention._root(g.rel) = root;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('table %s has no guard of its own', target), HINT = 'See retention.guards.';
    END IF;
    PERFORM retention._put_guard_trigger(asked.rel, asked.name, asked.author, is_asked => false);
    FOR spare IN
        SELECT g.rel::regclass, g.name FROM retention._guard_triggers() AS g
        EXCEPT
        SELECT n.rel, n.name FROM retention._guard_triggers() AS g, retention._guard_needs(g.rel) AS n WHERE g.is_asked
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', spare.name, spare.rel);
    END LOOP;
    IF NOT EXISTS (SELECT FROM retention._guard_triggers()) THEN
        DROP EVENT TRIGGER IF EXISTS pg_retention_guard;
    END IF;
    PERFORM retention._note_change('guard', root::text, jsonb_build_object('author', asked.author), NULL);
END
$$;

CREATE OR REPLACE FUNCTION retention.unguard(target regclass)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._remove_guard(target, current_user)
$$;
COMMENT ON FUNCTION retention.unguard IS 'Removes a guard, and each of its triggers that no other guard needs.';

-- Every trigger that some guard needs, and whether it is at work.
CREATE OR REPLACE FUNCTION retention._guard_state()
RETURNS TABLE (asked regclass, author name, rel regclass, name name, is_enabled boolean)
LANGUAGE sql STABLE
SET jit = off
AS $$
    WITH present AS MATERIALIZED (SELECT * FROM retention._guard_triggers()),
    asked AS MATERIALIZED (SELECT * FROM present WHERE is_asked)
    SELECT a.rel, a.author, n.rel, n.name, p.is_enabled
    FROM asked AS a CROSS JOIN retention._guard_needs(a.rel) AS n
    LEFT JOIN present AS p ON (p.rel, p.name) = (n.rel, n.name)
$$;

-- PostgreSQL does not pass statement triggers on to new partitions, and a new key can add an owner.
CREATE OR REPLACE FUNCTION retention._extend_guards()
RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    altered constant oid[] := ARRAY(
        SELECT c.objid FROM pg_event_trigger_ddl_commands() AS c WHERE c.classid = 'pg_class'::regclass);
    lacking record;
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_trigger AS g
        WHERE g.tgfoid = 'retention._guard'::regproc AND g.tgrelid = ANY (altered
            || ARRAY(SELECT i.inhparent FROM pg_inherits AS i WHERE i.inhrelid = ANY (altered))
            || ARRAY(SELECT k.confrelid FROM pg_constraint AS k WHERE k.conrelid = ANY (altered)))) THEN
        RETURN;
    END IF;
    FOR lacking IN SELECT * FROM retention._guard_state() AS s WHERE s.is_enabled IS NULL LOOP
        BEGIN
            PERFORM retention._assert_may_guard(lacking.author, lacking.rel);
            PERFORM retention._put_guard_trigger(lacking.rel, lacking.name, lacking.author, is_asked => false);
        EXCEPTION WHEN OTHERS THEN
            -- The application's migration comes first, and doctor() reports the gap.
            RAISE WARNING 'the guard on % does not extend to %: %', lacking.asked, lacking.rel, SQLERRM;
        END;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._guards()
RETURNS TABLE (target text, tables text[], complete boolean, author text)
LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT s.asked::text, array_agg(DISTINCT retention._root(s.rel)::regclass::text),
        bool_and(s.is_enabled IS TRUE), s.author::text
    FROM retention._guard_state() AS s GROUP BY s.asked, s.author
$$;
