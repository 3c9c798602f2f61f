-- Placing and removing guards. The triggers are their only record, so they follow renames and dumps.

-- The triggers that a guard on one table needs.
CREATE OR REPLACE FUNCTION retention._guard_needs(asked oid)
RETURNS TABLE (rel oid, name name)
LANGUAGE sql
AS $$
    WITH needed AS MATERIALIZED (
        SELECT * FROM jsonb_to_recordset(
            retention._ask('guard.triggers_needed', retention._guard_facts(asked, current_user)))
            AS n (rel oid, event text))
    SELECT n.rel, ('pg_retention_guard_' || n.event)::name FROM needed AS n
    UNION ALL
    -- With no event trigger to notice a new partition, it gets the only kind of trigger that PostgreSQL passes on.
    SELECT n.rel, 'pg_retention_guard_new_partition' FROM needed AS n
    WHERE n.event = 'delete' AND pg_partition_root(n.rel) = n.rel AND NOT retention._has_event_triggers()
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
DECLARE
    spare regclass;
BEGIN
    PERFORM retention._refuse_guard_on_hypertable(rel);
    PERFORM retention._checked_table(rel);
    SET LOCAL pg_retention.has_added_triggers = on;
    EXECUTE format('CREATE OR REPLACE TRIGGER %I %s EXECUTE FUNCTION %s(%L%s)',
        trigger_name,
        format(CASE trigger_name
            WHEN 'pg_retention_guard_delete' THEN 'AFTER DELETE ON %s REFERENCING OLD TABLE AS gone'
            WHEN 'pg_retention_guard_subquery' THEN 'AFTER DELETE ON %s REFERENCING OLD TABLE AS gone'
            WHEN 'pg_retention_guard_truncate' THEN 'BEFORE TRUNCATE ON %s'
            WHEN 'pg_retention_guard_update' THEN 'AFTER UPDATE ON %s REFERENCING OLD TABLE AS gone NEW TABLE AS kept'
            WHEN 'pg_retention_guard_new_partition' THEN 'AFTER DELETE OR UPDATE ON %s FOR EACH ROW'
            -- A foreign key acts from inside a trigger, so the application's own updates do not call this one.
            ELSE 'AFTER UPDATE ON %s REFERENCING OLD TABLE AS gone NEW TABLE AS kept WHEN (pg_trigger_depth() > 0)'
        END, rel),
        CASE trigger_name
            WHEN 'pg_retention_guard_subquery' THEN 'retention._guard_as_it_began' ELSE 'retention._guard' END,
        author, CASE WHEN is_asked THEN ', ''asked''' END);
    -- A partition that has triggers of its own need not pay for one on each row.
    FOR spare IN
        SELECT g.tgrelid FROM pg_trigger AS g JOIN pg_class AS c ON c.oid = g.tgrelid
        WHERE trigger_name IN ('pg_retention_guard_new_partition', 'pg_retention_guard_update')
            AND g.tgrelid = ANY (retention._family(rel)) AND g.tgname = 'pg_retention_guard_new_partition'
            AND g.tgenabled <> 'D' AND c.relkind = 'r' AND pg_has_role(c.relowner, 'USAGE')
            AND retention._has_statement_triggers(c.oid)
    LOOP
        EXECUTE format('ALTER TABLE %s DISABLE TRIGGER pg_retention_guard_new_partition', spare);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._place_guard(target regclass, author retention._caller)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
SET lock_timeout = 0
AS $$
DECLARE
    asked constant regclass := retention._root(retention._checked_table(target)::regclass);
    needs jsonb;
    changed bigint;
    tables regclass[];
    planned retention._guard_check;
BEGIN
    PERFORM retention._begin_declaring(author, '{}');
    PERFORM retention._follow_names();
    SELECT array_agg(DISTINCT retention._root(n.rel)), jsonb_agg(n) INTO tables, needs
    FROM retention._guard_needs(asked) AS n;
    PERFORM retention._refuse_on_shards(tables::oid[], 'a guard', 'Its triggers would run on workers, which know no hold.');
    PERFORM retention._assert_may_guard(author, t.rel) FROM unnest(tables) AS t (rel);
    PERFORM retention._bound_lock_waits();
    PERFORM retention._command(jsonb_build_object('role', author, 'search_path', 'pg_catalog, pg_temp'),
        format('EXPLAIN SELECT 1 FROM %s', t.rel)) FROM unnest(tables) AS t (rel);
    SELECT count(retention._put_guard_trigger(n.rel, n.name, _place_guard.author, w.is_asked)) INTO changed
    FROM jsonb_to_recordset(needs) AS n (rel oid, name name)
    LEFT JOIN retention._guard_triggers() AS g USING (rel, name),
        LATERAL (SELECT g.is_asked IS TRUE OR (n.rel = asked AND n.name = 'pg_retention_guard_delete')) AS w (is_asked)
    WHERE (g.is_enabled, g.author, g.is_asked) IS DISTINCT FROM (true, _place_guard.author::name, w.is_asked);
    PERFORM retention._outdate_checks(tables::oid[]);
    FOR planned IN SELECT c.* FROM unnest(tables) AS t (rel), retention._renew_check(t.rel, author) AS c LOOP
        IF planned.problem IS NOT NULL THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('a guard could not tell which rows of %s are on hold', planned.rel::regclass),
                DETAIL = format('The cause is: %s.', planned.problem),
                HINT = 'Declare its subjects and links again, as a role that may read the table and its owners.';
        END IF;
    END LOOP;
    IF changed = 0 THEN
        RETURN;
    END IF;
    PERFORM retention._note_change('guard', asked::text, NULL, jsonb_build_object('tables', tables::text[]));
    IF EXISTS (
        SELECT FROM retention._subject AS s WHERE s.target = ANY (tables::text[]) AND s.compiled -> 'reads' <> '[]'
    ) THEN
        RAISE WARNING USING
            MESSAGE = 'a subject of a guarded table reads another table',
            DETAIL = 'Once the row that it reads has been deleted, a row belongs to nobody.',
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
'Adds triggers that keep anyone from deleting held rows or updating them out of their hold, to a table and its kin.';

CREATE OR REPLACE FUNCTION retention._remove_guard(target regclass, caller retention._caller)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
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
        DELETE FROM retention._guard_name;
        DELETE FROM retention._guard_role;
    END IF;
    PERFORM retention._drop_old_checks();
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
LANGUAGE sql
SET jit = off
AS $$
    WITH present AS MATERIALIZED (SELECT * FROM retention._guard_triggers()),
    asked AS MATERIALIZED (SELECT * FROM present WHERE is_asked)
    SELECT a.rel, a.author, n.rel, n.name, p.is_enabled
    FROM asked AS a CROSS JOIN retention._guard_needs(a.rel) AS n
    LEFT JOIN present AS p ON (p.rel, p.name) = (n.rel, n.name)
$$;

-- Adds the triggers that have come to be needed by the guards around these tables.
-- The change that made them necessary comes first, so a failure only warns, and doctor() reports the gap.
CREATE OR REPLACE FUNCTION retention._complete_guards(changed oid[])
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    asked record;
    lacking record;
BEGIN
    IF NOT retention._has_planner() THEN
        RETURN; -- The next tick does it.
    END IF;
    PERFORM retention._bound_lock_waits();
    FOR asked IN
        SELECT g.rel::regclass, g.author, pg_get_userbyid(c.relowner) AS owner
        FROM retention._guard_triggers() AS g JOIN pg_class AS c ON c.oid = g.rel
        WHERE g.is_asked AND retention._tables_around(g.rel) && changed
    LOOP
        FOR lacking IN
            SELECT n.rel, n.name FROM retention._guard_needs(asked.rel) AS n
            EXCEPT SELECT g.rel, g.name FROM retention._guard_triggers() AS g ORDER BY 2, 1
        LOOP
            BEGIN
                -- A new partition of a guarded table needs nobody's leave. The owner stands in for the author.
                IF NOT has_table_privilege(asked.owner, retention._root(lacking.rel), 'TRIGGER') AND NOT EXISTS (
                    SELECT FROM pg_trigger AS g
                    WHERE g.tgrelid = retention._root(lacking.rel) AND g.tgname = lacking.name
                ) THEN
                    PERFORM retention._assert_may_guard(retention._present_role(asked.author), lacking.rel);
                END IF;
                PERFORM retention._put_guard_trigger(lacking.rel, lacking.name, asked.author, is_asked => false);
                PERFORM retention._outdate_checks(ARRAY[retention._root(lacking.rel)]);
            EXCEPTION WHEN OTHERS THEN
                RAISE WARNING 'the guard on % does not extend to %: %', asked.rel, lacking.rel::regclass, SQLERRM;
            END;
        END LOOP;
    END LOOP;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'guards were not extended: %', SQLERRM;
END
$$;

CREATE OR REPLACE FUNCTION retention._guards()
RETURNS TABLE (target text, tables text[], complete boolean, author text)
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
    SELECT s.asked::text, array_agg(DISTINCT retention._root(s.rel)::regclass::text),
        bool_and(s.is_enabled IS TRUE), retention._present_role(s.author)::text
    FROM retention._guard_state() AS s GROUP BY s.asked, s.author
$$;
