-- Telling this database from a restore, a copy or a promoted standby of it.

CREATE OR REPLACE FUNCTION retention._database_identity()
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN concat_ws('/', (SELECT system_identifier FROM pg_control_system()),
                     (SELECT oid FROM pg_database WHERE datname = current_database()),
                     'retention._policy'::regclass::oid);
END
$$;

-- NULL on a standby. The control file lags behind a promotion; the WAL file name does not.
CREATE OR REPLACE FUNCTION retention._timeline()
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_insert_lsn()), 8) END
$$;

-- Stored OIDs mean nothing in a restored database. Policies with no home are a restore under way.
CREATE OR REPLACE FUNCTION retention._oids_are_ours()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN coalesce(
        (SELECT database_identity = retention._database_identity() FROM retention._home),
        NOT EXISTS (SELECT FROM retention._policy));
END
$$;

CREATE OR REPLACE FUNCTION retention._has_moved()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN NOT retention._oids_are_ours()
        OR EXISTS (SELECT FROM retention._home WHERE timeline <> retention._timeline());
END
$$;

-- Why nothing may be destroyed under this policy (or, for NULL, under any); NULL if it may.
CREATE OR REPLACE FUNCTION retention._paused_because(policy_name text)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._has_moved() THEN
        RETURN 'this database was restored, copied or failed over, so holds may be missing';
    END IF;
    RETURN (SELECT p.reason FROM retention._pause AS p WHERE p.policy IS NULL OR p.policy = policy_name
            ORDER BY p.policy NULLS FIRST LIMIT 1);
END
$$;

-- Accepts this database as the declarations' home. The caller has closed the gate.
CREATE OR REPLACE FUNCTION retention._settle_here()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    old_home constant jsonb := (SELECT to_jsonb(h) - 'only_row' FROM retention._home AS h);
BEGIN
    -- After a failover the OIDs still hold, and a table that was replaced must stay noticed.
    IF NOT retention._oids_are_ours() THEN
        PERFORM retention._bind_by_name();
        PERFORM retention._remake_runners();
    END IF;
    UPDATE retention._home SET database_identity = retention._database_identity(), timeline = retention._timeline();
    INSERT INTO retention._history (object, name, change, before, after)
    SELECT 'database', current_database(), 'rebound', old_home, to_jsonb(h) - 'only_row' FROM retention._home AS h;
    PERFORM retention._note_renames();
    PERFORM retention._grant_entitlements();
    PERFORM retention._prepare_log();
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
        SELECT format('"%s" or "%s", of a link,', parent, child) FROM retention._link WHERE 0 IN (parent_oid, child_oid)
        UNION
        SELECT format('"%s", of hold %s,', target, hold_id) FROM retention._hold
        WHERE target_oid = 0 AND released_at IS NULL
    LOOP
        RAISE WARNING 'table % does not exist here', lost;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._remake_runners()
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
