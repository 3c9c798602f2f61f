-- A base backup that is simply started stays on its timeline, but PostgreSQL keeps its label.
-- Only a superuser can read that.
CREATE OR REPLACE FUNCTION retention._backup_mark()
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF retention._is_managed() THEN
        RETURN '';
    END IF;
    RETURN coalesce('/' || left(encode(sha256(pg_read_binary_file('backup_label.old', 0, 1024, true)), 'hex'), 16), '');
END
$$;

-- The WAL timeline, and then the mark of the base backup that this server began as. NULL on a standby.
-- The WAL file's name shows a promotion at once.
CREATE OR REPLACE FUNCTION retention._timeline()
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN CASE WHEN NOT pg_is_in_recovery()
        THEN left(pg_walfile_name(pg_current_wal_insert_lsn()), 8) || retention._backup_mark() END;
EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state THEN
    RETURN retention._timeline_in_control_file();
END
$$;

-- For a service whose WAL functions fail. Until the first checkpoint after a promotion, only the second field is new.
CREATE OR REPLACE FUNCTION retention._timeline_in_control_file()
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT lpad(upper(to_hex(greatest(c.timeline_id, r.min_recovery_end_timeline))), 8, '0')
        FROM pg_control_checkpoint() AS c, pg_control_recovery() AS r WHERE NOT pg_is_in_recovery());
EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state THEN
    -- Nothing tells a failover from a restart, so both pause the database.
    RETURN CASE WHEN NOT pg_is_in_recovery() THEN retention._microseconds(pg_postmaster_start_time())::text END;
END
$$;

-- A label that has since been deleted is no sign of a copy.
CREATE OR REPLACE FUNCTION retention._is_on_new_timeline()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN EXISTS (SELECT FROM retention._home AS h WHERE NOT starts_with(h.timeline, retention._timeline()));
END
$$;
