CREATE OR REPLACE FUNCTION retention._default_settings()
RETURNS TABLE (name text, value text)
LANGUAGE sql IMMUTABLE
AS $$
    VALUES
        ('policy_ref', NULL),
        ('actor', NULL),
        ('purge_interval', '24 hours'),
        -- Under deadlock_timeout, so that in a deadlock the purge loses and the application goes on.
        ('lock_timeout', '500 milliseconds'),
        -- Also the longest that a hold, or a writer of an expired row, should wait.
        ('batch_target', '250 milliseconds')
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
