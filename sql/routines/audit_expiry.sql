-- The audit's own period. What goes is itself audited, by audit id, and those records stay for ever:
-- they are how verify_audit() tells an expired record from a lost one.

CREATE OR REPLACE FUNCTION retention._audit_cutoff(keep text)
RETURNS timestamptz
LANGUAGE sql STABLE
AS $$
    SELECT (now() AT TIME ZONE 'UTC' - keep::interval) AT TIME ZONE 'UTC'
$$;

-- One batch. `reached` is where the last one ended, and comes back NULL when there is no more to do.
CREATE OR REPLACE FUNCTION retention._expire_audit(INOUT reached timestamptz)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
DECLARE
    after constant timestamptz := coalesce(reached, '-infinity');
    cutoff timestamptz;
    expired uuid[];
BEGIN
    reached := NULL;
    IF NOT retention._audit_is_due() THEN
        RETURN;
    END IF;
    PERFORM retention._bound_lock_waits();
    PERFORM retention._pass_gate();
    PERFORM FROM retention._scheduler FOR UPDATE SKIP LOCKED;
    IF NOT FOUND OR NOT retention._audit_is_due() THEN
        RETURN;
    END IF;
    cutoff := retention._audit_cutoff(retention._setting('audit_keep'));
    SELECT max(next.purged_at) INTO reached
    FROM (
        SELECT a.purged_at, sum(a.affected) OVER (ORDER BY a.purged_at ROWS UNBOUNDED PRECEDING) - a.affected AS ids_before
        FROM retention._audit AS a WHERE a.purged_at > after AND a.purged_at < cutoff
        ORDER BY a.purged_at LIMIT 1000
    ) AS next
    -- A new hold waits while these ids are searched.
    WHERE next.ids_before < 1000000;
    IF reached IS NULL THEN
        UPDATE retention._scheduler SET audit_waits_from = clock_timestamp();
        RETURN;
    END IF;
    expired := retention._unheld_audit(after, reached);
    IF expired <> '{}' THEN
        PERFORM retention._record_expiry(expired, cutoff);
        DELETE FROM retention._audit WHERE audit_id = ANY (expired);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION retention._audit_is_due()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT retention._setting('audit_keep') IS NOT NULL
        AND retention._paused_because(NULL) IS NULL
        AND retention._window_is_open(statement_timestamp())
        AND EXISTS (
            SELECT FROM retention._scheduler AS s
            WHERE greatest(s.audit_waits_from, (
                    SELECT max(h.changed_at) FROM retention._history AS h WHERE (h.object, h.name) = ('setting', 'audit_keep'))
                ) + retention._setting('purge_interval')::interval <= statement_timestamp())
$$;

-- A batch stays whole if a hold names any of its tables or subjects: the record of a child may name no subject.
CREATE OR REPLACE FUNCTION retention._unheld_audit(after timestamptz, through timestamptz)
RETURNS uuid []
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        WITH active AS (
            SELECT h.kind, h.target, h.subject_id AS as_text,
                retention._as_uuid(h.subject_id) AS as_uuid, retention._as_bigint(h.subject_id) AS as_bigint
            FROM retention._hold AS h WHERE h.released_at IS NULL
        ), judged AS (
            SELECT a.audit_id, bool_or(
                a.target IN (SELECT target FROM active) OR a.partition IN (SELECT target FROM active)
                OR (a.subject_kind IN (SELECT kind FROM active) AND (
                    EXISTS (SELECT unnest(a.uuid_ids) INTERSECT SELECT as_uuid FROM active WHERE kind = a.subject_kind AND as_uuid IS NOT NULL)
                    OR EXISTS (SELECT unnest(a.bigint_ids) INTERSECT SELECT as_bigint FROM active WHERE kind = a.subject_kind AND as_bigint IS NOT NULL)
                    OR EXISTS (SELECT unnest(a.text_ids) INTERSECT SELECT as_text FROM active WHERE kind = a.subject_kind)))
            ) OVER (PARTITION BY a.purged_at) AS is_held
            FROM retention._audit AS a
            WHERE a.purged_at > after AND a.purged_at <= through AND a.action <> 'expire_audit'
        )
        SELECT audit_id FROM judged WHERE is_held IS NOT TRUE);
END
$$;

CREATE OR REPLACE FUNCTION retention._record_expiry(expired uuid [], cutoff timestamptz)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    run retention._run;
BEGIN
    run.actor := coalesce(retention._setting('actor'), session_user);
    run.approval := (
        SELECT h.approval FROM retention._history AS h
        WHERE (h.object, h.name) = ('setting', 'audit_keep') AND h.approval IS NOT NULL ORDER BY h.change_id DESC LIMIT 1);
    run.policy_ref := coalesce(retention._setting('policy_ref'), run.approval);
    PERFORM retention._record(run, 'retention.audit', cutoff, ARRAY[
        ('retention.audit', 'expire_audit', cardinality(expired), 'retention.audit_id', expired, NULL, NULL, NULL)::retention._change]);
END
$$;
