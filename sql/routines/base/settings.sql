CREATE OR REPLACE FUNCTION retention._default_settings()
RETURNS TABLE (name text, value text, description text)
LANGUAGE sql IMMUTABLE
AS $$
    VALUES
        ('policy_ref', NULL, 'The policy reference that the audit gives, unless a purge names another.'),
        ('actor', NULL, 'The actor that the audit gives, unless a purge names another.'),
        ('purge_interval', '1 day', 'How often maintain() purges by each policy.'),
        -- pg_cron starts no tick while one is running, and the next tick creates partitions.
        ('maintain_duration', '30 minutes', 'How long one maintain() purges before it leaves the rest to the next.'),
        -- Under deadlock_timeout, so that in a deadlock the purge loses and the application goes on.
        ('lock_timeout', '500 milliseconds', 'The longest wait for a lock.'),
        -- Also the longest that a hold, or a writer of an expired row, should wait.
        ('batch_target', '250 milliseconds', 'The time that batches are sized to take.'),
        ('max_rows_per_second', NULL, 'The most rows that all purges together change in a second.'),
        ('purge_window', NULL, 'The time of day outside which purges stop.'),
        ('max_replica_lag', '1 GB', 'Purges wait while a replica has more WAL than this to replay.'),
        ('ignored_replicas', NULL, 'The application_name of each replica that purges do not wait for.'),
        ('max_archive_lag', '4 GB', 'Purges wait while more WAL than this is not archived.'),
        ('system_log', 'monthly', 'Where the second record of each change is written.'),
        ('audit_keep', NULL, 'How long the audit is kept; for ever if not set.'),
        -- Years of daily runs, or a week of a policy that fails at every tick.
        ('runs_kept', '10000', 'How many runs the history holds.')
$$;

CREATE OR REPLACE FUNCTION retention._setting(setting_name text)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN coalesce(
        (SELECT s.value FROM retention._setting AS s WHERE s.name = setting_name),
        (SELECT d.value FROM retention._default_settings() AS d WHERE d.name = setting_name));
END
$$;

-- Call this from a function with a SET lock_timeout clause, which undoes it on return.
CREATE OR REPLACE FUNCTION retention._bound_lock_waits(at_most interval DEFAULT null)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM set_config('lock_timeout', ceil(1000 * extract(epoch FROM
        least(retention._setting('lock_timeout')::interval, at_most)))::text, true);
END
$$;
