CREATE OR REPLACE FUNCTION retention.configure(
    policy_ref text DEFAULT null,
    actor text DEFAULT null,
    purge_interval text DEFAULT null,
    maintain_duration text DEFAULT null,
    lock_timeout text DEFAULT null,
    batch_target text DEFAULT null,
    max_rows_per_second integer DEFAULT null,
    purge_window text DEFAULT null,
    max_replica_lag text DEFAULT null,
    ignored_replicas text[] DEFAULT null,
    max_archive_lag text DEFAULT null,
    system_log text DEFAULT null,
    audit_keep text DEFAULT null,
    runs_kept integer DEFAULT null,
    reset text[] DEFAULT null,
    approval text DEFAULT null
)
RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM retention._configure(
        jsonb_strip_nulls(jsonb_build_object(
            'policy_ref', policy_ref, 'actor', actor, 'purge_interval', purge_interval,
            'maintain_duration', maintain_duration, 'lock_timeout', lock_timeout, 'batch_target', batch_target,
            'max_rows_per_second', max_rows_per_second, 'purge_window', purge_window,
            'max_replica_lag', max_replica_lag, 'ignored_replicas', ignored_replicas::text,
            'max_archive_lag', max_archive_lag, 'system_log', system_log, 'audit_keep', audit_keep,
            'runs_kept', runs_kept)),
        reset, approval, current_user);
END
$$;
COMMENT ON FUNCTION retention.configure IS
'Changes the settings that are given, and returns those named in reset to their defaults. See retention.settings.';

CREATE OR REPLACE FUNCTION retention._configure(given jsonb, reset text[], approval text, caller retention._caller)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    changes constant jsonb := retention._ask(
        'settings.read_settings', jsonb_build_object('given', given, 'reset', coalesce(reset, '{}')));
    change record;
    reasons text[];
BEGIN
    PERFORM retention._close_gate();
    FOR change IN
        SELECT d.name, retention._setting(d.name) AS old, coalesce(c.value, d.value) AS new, d.value AS standard
        FROM jsonb_each_text(changes) AS c JOIN retention._default_settings() AS d ON d.name = c.key
    LOOP
        CONTINUE WHEN change.new IS NOT DISTINCT FROM change.old;
        PERFORM retention._check_setting(change.name, change.new, caller);
        reasons := CASE WHEN change.name = 'audit_keep'
            THEN retention._shortens_audit(change.old, change.new, approval) END;
        DELETE FROM retention._setting AS s WHERE s.name = change.name;
        INSERT INTO retention._setting (name, value)
        SELECT change.name, change.new WHERE change.new IS DISTINCT FROM change.standard;
        INSERT INTO retention._history (object, name, change, before, after, approval, removes_more)
        VALUES ('setting', change.name, 'changed', to_jsonb(change.old), to_jsonb(change.new), approval, reasons);
    END LOOP;
    IF 'system_log' IN (SELECT jsonb_object_keys(changes)) AND retention._is_superuser(caller) THEN
        PERFORM retention._prepare_log();
    END IF;
END
$$;

-- The checks that need the server; the planner has made the others.
CREATE OR REPLACE FUNCTION retention._check_setting(setting text, new text, caller name)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF setting = 'purge_window' AND new IS NOT NULL THEN
        PERFORM retention._zone_name(split_part(new, ' ', 2), 'purge_window''s time zone');
    ELSIF setting = 'ignored_replicas' THEN
        PERFORM new::text[];
    ELSIF setting = 'system_log' THEN
        PERFORM retention._check_log_change(caller);
    END IF;
END
$$;

-- Why this period for the audit needs an approval; NULL if it needs none. Raises if it has none.
CREATE OR REPLACE FUNCTION retention._shortens_audit(old text, new text, approval text)
RETURNS text[]
LANGUAGE plpgsql
AS $$
BEGIN
    IF new IS NULL OR NOT retention._ask('settings.shortens_period', jsonb_build_object('new', new, 'old', old))::boolean THEN
        RETURN NULL;
    ELSIF coalesce(btrim(approval), '') = '' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('keeping the audit for %s instead of %s needs an approval',
                new, coalesce(old, 'for ever')),
            DETAIL = format('It would remove up to %s more audit records now.', (
                SELECT count(*) FROM retention._audit AS a
                WHERE a.purged_at < retention._audit_cutoff(new) AND a.action <> 'expire_audit'
                    AND (old IS NULL OR a.purged_at >= retention._audit_cutoff(old)))),
            HINT = 'Pass approval => ''the reference of the decision''.';
    END IF;
    RETURN ARRAY['its period can be shorter'];
END
$$;
