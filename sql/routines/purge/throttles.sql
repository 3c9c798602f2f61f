-- Asked before each batch. All NULL means go on.
CREATE OR REPLACE FUNCTION retention._throttle(
    run retention._run, OUT wait interval, OUT stop boolean, OUT reason text
)
LANGUAGE plpgsql
AS $$
BEGIN
    IF NOT retention._window_is_open(clock_timestamp()) THEN
        stop := true;
        reason := format('outside purge_window (%s)', retention._setting('purge_window'));
        RETURN;
    END IF;
    reason := coalesce(retention._lagging_replica(), retention._lagging_archive());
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
            AND pg_current_wal_lsn() - coalesce(r.replay_lsn, r.write_lsn) > pg_size_bytes(allowed)
            AND r.application_name <> ALL (
                array_remove(coalesce(retention._setting('ignored_replicas'), '{}')::text[], NULL))
        ORDER BY r.application_name LIMIT 1);
END
$$;

CREATE OR REPLACE FUNCTION retention._lagging_archive()
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    allowed constant text := nullif(retention._setting('max_archive_lag'), 'off');
BEGIN
    IF allowed IS NULL OR current_setting('archive_mode') = 'off' THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT format('WAL archiving is more than %s behind', allowed)
        FROM pg_ls_archive_statusdir() AS f WHERE f.name ~ '^[0-9A-F]{24}\.ready$'
        HAVING count(*) * pg_size_bytes(current_setting('wal_segment_size')) > pg_size_bytes(allowed));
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
