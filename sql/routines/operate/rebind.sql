-- What resume() does in a database that was restored, copied, promoted or cut over to.

-- Accepts this database as the declarations' home. The caller has closed the gate.
CREATE OR REPLACE FUNCTION retention._accept_this_database()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    old_home constant jsonb := (SELECT to_jsonb(h) - 'only_row' FROM retention._home AS h);
BEGIN
    -- After a failover the OIDs still hold, and a table that was replaced must stay noticed.
    IF NOT retention._oids_are_ours() THEN
        PERFORM retention._forget_undumped();
        PERFORM retention._bind_by_name();
        PERFORM retention._renew_runners();
        PERFORM retention._make_missing_runners();
    END IF;
    UPDATE retention._home SET database_identity = retention._database_identity(), timeline = retention._timeline();
    INSERT INTO retention._history (object, name, change, before, after)
    SELECT 'database', current_database(), 'rebound', old_home, to_jsonb(h) - 'only_row' FROM retention._home AS h;
    PERFORM retention._note_renames();
    PERFORM retention._grant_entitlements();
    PERFORM retention._prepare_log();
    PERFORM retention._review_guards();
END
$$;

CREATE OR REPLACE FUNCTION retention._bind_by_name()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    lost text;
BEGIN
    UPDATE retention._policy SET target_oid = retention._restored_oid(target, NULL);
    UPDATE retention._subject SET target_oid = retention._restored_oid(target, target_oid);
    UPDATE retention._minimum SET target_oid = retention._restored_oid(target, target_oid);
    UPDATE retention._erasure_rule SET target_oid = retention._restored_oid(target, target_oid);
    UPDATE retention._link
    SET parent_oid = retention._restored_oid(parent, parent_oid), child_oid = retention._restored_oid(child, child_oid);
    UPDATE retention._hold SET target_oid = retention._restored_oid(target, target_oid) WHERE target IS NOT NULL;
    -- Another cluster's transaction ids would make a released hold look active.
    UPDATE retention._hold SET released_xid = NULL WHERE released_xid IS NOT NULL;
    -- A cursor is a place in the old files.
    UPDATE retention._policy_state SET progress = NULL;
    FOR lost IN
        SELECT format('"%s", of policy "%s",', target, name) FROM retention._policy WHERE target_oid = 0
        UNION
        SELECT format('"%s", of subject "%s",', target, kind) FROM retention._subject WHERE target_oid = 0
        UNION
        SELECT format('"%s", of minimum "%s",', target, name) FROM retention._minimum WHERE target_oid = 0
        UNION
        SELECT format('"%s", of an erasure rule,', target) FROM retention._erasure_rule WHERE target_oid = 0
        UNION
        SELECT format('"%s" or "%s", of a link,', parent, child) FROM retention._link WHERE 0 IN (parent_oid, child_oid)
        UNION
        SELECT format('"%s", of hold %s,', target, hold_id) FROM retention._hold
        WHERE target_oid = 0 AND released_at IS NULL
    LOOP
        RAISE WARNING 'table % does not exist here', lost;
    END LOOP;
END
$$;

-- Runners are no members of the extension, so an update or a dump leaves those of an earlier version as they were.
CREATE OR REPLACE FUNCTION retention._renew_runners()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    author name;
BEGIN
    FOR author IN
        SELECT r.rolname FROM pg_roles AS r
        JOIN pg_proc AS p ON 'retention_runner.' || p.proname = retention._runner_name(r.rolname)
        WHERE p.pronamespace = 'retention_runner'::regnamespace
            AND pg_get_userbyid(p.proowner) = retention._acting_role(r.rolname)
    LOOP
        EXECUTE format('DROP FUNCTION %s', retention._runner_name(author));
        PERFORM retention._make_runner(author);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._make_missing_runners()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    role_name name;
BEGIN
    FOR role_name IN
        SELECT author FROM retention._policy
        UNION SELECT author FROM retention._subject
        UNION SELECT author FROM retention._link
        UNION SELECT author FROM retention._minimum
        UNION SELECT author FROM retention._erasure_rule
        UNION SELECT author FROM retention._guard_triggers()
    LOOP
        IF EXISTS (SELECT FROM pg_roles WHERE rolname = role_name) THEN
            PERFORM retention._make_runner(role_name);
        ELSE
            RAISE WARNING USING
                MESSAGE = format('role "%s" does not exist here, so its declarations cannot run', role_name),
                HINT = 'Declare them again as another operator.';
        END IF;
    END LOOP;
END
$$;
