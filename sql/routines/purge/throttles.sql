-- Asked before each batch. All NULL means go on.
CREATE OR REPLACE FUNCTION retention._throttle(
    run retention._run, OUT wait interval, OUT stop boolean, OUT reason text
)
LANGUAGE plpgsql
AS $$
BEGIN
    -- A restore undoes a mistake, so it does not wait for purge_window.
    IF run.started_by <> 'restore' AND NOT retention._window_is_open(clock_timestamp()) THEN
        stop := true;
        reason := format('outside purge_window (%s)', retention._setting('purge_window'));
        RETURN;
    END IF;
    reason := retention._unmeasurable_lag();
    IF reason IS NOT NULL THEN
        stop := true;
        RETURN;
    END IF;
    reason := coalesce(retention._lagging_replica(), retention._lagging_archive(run));
    IF reason IS NOT NULL THEN
        wait := '1 second';
        RETURN;
    END IF;
    wait := retention._wait_for_rate(run.started_at);
    IF wait IS NOT NULL THEN
        reason := 'max_rows_per_second';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._window_is_open(moment timestamptz)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    part constant text[] := regexp_match(retention._setting('purge_window'), '^(.{5})-(.{5}) (.+)$');
    opens constant time := part[1];
    closes constant time := part[2];
    here constant time := moment AT TIME ZONE part[3];
BEGIN
    RETURN CASE
        WHEN part IS NULL THEN true
        WHEN opens < closes THEN here >= opens AND here < closes
        ELSE here >= opens OR here < closes
    END;
END
$$;

CREATE OR REPLACE FUNCTION retention._is_ignored_replica(application_name text)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT (application_name = ANY (retention._setting('ignored_replicas')::text[])) IS TRUE
$$;

-- Without the privilege, PostgreSQL shows NULL for a replica's position, and gives no error. A superuser sees all.
CREATE OR REPLACE FUNCTION retention._unmeasurable_lag()
RETURNS text
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT retention._is_managed() THEN
        RETURN NULL;
    ELSIF retention._setting('max_replica_lag') <> 'off' AND EXISTS (
        SELECT FROM pg_stat_replication AS r
        WHERE (r.state IS NULL OR retention._wal_position() IS NULL)
            AND NOT retention._is_ignored_replica(r.application_name)
    ) THEN
        RETURN format('role "%s" cannot see how far the replicas are behind; grant it pg_monitor, '
            'or call retention.configure(max_replica_lag => ''off'')', current_user);
    ELSIF retention._setting('max_archive_lag') <> 'off' AND current_setting('archive_mode') <> 'off'
        AND NOT retention._may_list_archive_status() AND retention._wal_position() IS NULL THEN
        RETURN format('role "%s" cannot see how far WAL archiving is behind; grant it pg_monitor, '
            'or call retention.configure(max_archive_lag => ''off'')', current_user);
    END IF;
    RETURN NULL;
END
$$;

-- Measured in bytes: replay_lag is only as fresh as the replica's last message.
CREATE OR REPLACE FUNCTION retention._lagging_replica()
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    allowed constant text := nullif(retention._setting('max_replica_lag'), 'off');
BEGIN
    IF allowed IS NULL OR NOT EXISTS (SELECT FROM pg_stat_get_wal_senders()) THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT format('replica "%s" is more than %s behind', r.application_name, allowed)
        FROM pg_stat_replication AS r
        WHERE r.state IN ('catchup', 'streaming')
            -- pg_receivewal replays nothing.
            AND retention._wal_position() - coalesce(r.replay_lsn, r.write_lsn) > pg_size_bytes(allowed)
            AND NOT retention._is_ignored_replica(r.application_name)
        ORDER BY r.application_name LIMIT 1);
END
$$;

CREATE OR REPLACE FUNCTION retention._may_list_archive_status()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT has_function_privilege('pg_catalog.pg_ls_archive_statusdir()', 'EXECUTE')
$$;

-- Where a WAL file begins; NULL for another name, such as that of a timeline's history.
CREATE OR REPLACE FUNCTION retention._start_of_wal_file(file_name text)
RETURNS pg_lsn
LANGUAGE sql STABLE
AS $$
    SELECT (part[1] || '/0')::pg_lsn + (('0/' || part[2])::pg_lsn - '0/0') * pg_size_bytes(current_setting('wal_segment_size'))
    FROM regexp_match(file_name, '^[0-9A-F]{8}([0-9A-F]{8})([0-9A-F]{8})') AS part
$$;

CREATE OR REPLACE FUNCTION retention._lagging_archive(run retention._run)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    allowed constant text := nullif(retention._setting('max_archive_lag'), 'off');
    file_size constant bigint := pg_size_bytes(current_setting('wal_segment_size'));
    files numeric;
BEGIN
    IF allowed IS NULL OR current_setting('archive_mode') = 'off' THEN
        RETURN NULL;
    ELSIF retention._may_list_archive_status() THEN
        SELECT count(*) INTO files FROM pg_ls_archive_statusdir() AS f WHERE f.name ~ '^[0-9A-F]{24}\.ready$';
    ELSE
        -- Anyone may read these statistics. If they name no file, nothing has been archived since the run began.
        SELECT floor((retention._wal_position() - coalesce(retention._start_of_wal_file(a.last_archived_wal) + file_size,
            retention._start_of_wal_file(a.last_failed_wal), run.wal_position)) / file_size)
        INTO files FROM pg_stat_archiver AS a;
    END IF;
    RETURN CASE WHEN files * file_size > pg_size_bytes(allowed)
        THEN format('WAL archiving is more than %s behind', allowed) END;
END
$$;

-- A leaky bucket read from the audit, so that callers share one limit and a wait earns no burst.
CREATE OR REPLACE FUNCTION retention._wait_for_rate(since timestamptz)
RETURNS interval
LANGUAGE plpgsql
AS $$
DECLARE
    rate constant float8 := retention._setting('max_rows_per_second');
    moment constant timestamptz := clock_timestamp();
    drained_at timestamptz;
BEGIN
    IF rate IS NULL THEN
        RETURN NULL;
    END IF;
    SELECT max(recent.drained_at) INTO drained_at
    FROM (
        SELECT a.purged_at + make_interval(secs => sum(a.affected) OVER (ORDER BY a.purged_at DESC) / rate)
        FROM retention._audit AS a
        -- A dropped partition costs the same however many rows it had.
        WHERE a.purged_at >= greatest(since, moment - interval '1 minute') AND a.purged_at <= moment
            AND a.run_id IS NOT NULL AND a.action <> 'drop_partition'
    ) AS recent (drained_at);
    -- The time that the next batch takes counts towards the wait.
    RETURN nullif(greatest(drained_at - moment - retention._setting('batch_target')::interval, '0'), '0');
END
$$;

-- The sleep comes between batches, so each must be small enough to even the load out. NULL with no limit.
CREATE OR REPLACE FUNCTION retention._rows_per_throttled_batch()
RETURNS bigint
LANGUAGE sql STABLE
AS $$
    SELECT ceil(retention._setting('max_rows_per_second')::integer
        * extract(epoch FROM retention._setting('batch_target')::interval))::bigint
$$;
