-- Telling this database from a restore, a copy or a promoted standby of it.

CREATE OR REPLACE FUNCTION retention._database_identity()
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT concat_ws('/', (SELECT system_identifier FROM pg_control_system()),
                     (SELECT oid FROM pg_database WHERE datname = current_database()),
                     'retention._policy'::regclass::oid)
$$;

-- NULL on a standby. The control file lags behind a promotion; the WAL file name does not.
CREATE OR REPLACE FUNCTION retention._timeline()
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_insert_lsn()), 8) END
$$;

-- Stored OIDs mean nothing in a restored database.
CREATE OR REPLACE FUNCTION retention._oids_are_ours()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT NOT EXISTS (SELECT FROM retention._home WHERE database_identity <> retention._database_identity())
$$;

CREATE OR REPLACE FUNCTION retention._has_moved()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT NOT retention._oids_are_ours()
        OR EXISTS (SELECT FROM retention._home WHERE timeline <> retention._timeline())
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
