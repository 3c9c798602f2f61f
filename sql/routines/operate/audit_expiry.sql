-- The audit's own period. What goes is itself audited, by audit id, and those records stay for ever:
-- they are how verify_audit() tells an expired record from a lost one.

-- One batch. `reached` is where the last one ended, and comes back NULL when there is no more to do.
CREATE OR REPLACE FUNCTION retention._expire_audit(INOUT reached timestamptz, OUT problem text)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
DECLARE
    after constant timestamptz := coalesce(reached, '-infinity');
    kept_from timestamptz;
    expired uuid[];
BEGIN
    reached := NULL;
    IF NOT retention._audit_is_due() THEN
        RETURN;
    END IF;
    PERFORM retention._assert_own_job(may_connect => true) WHERE after = '-infinity';
    PERFORM retention._bound_lock_waits();
    PERFORM retention._pass_gate();
    INSERT INTO retention._scheduler DEFAULT VALUES ON CONFLICT DO NOTHING;
    -- One caller at a time, or a record could be listed as removed twice.
    PERFORM FROM retention._scheduler FOR UPDATE SKIP LOCKED;
    IF NOT FOUND OR NOT retention._audit_is_due() THEN
        RETURN;
    END IF;
    kept_from := retention._audit_cutoff(retention._setting('audit_keep'));
    SELECT max(next.purged_at) INTO reached
    FROM (
        SELECT a.purged_at,
            sum(a.affected) OVER (ORDER BY a.purged_at ROWS UNBOUNDED PRECEDING) - a.affected AS ids_before
        FROM retention._audit AS a WHERE a.purged_at > after AND a.purged_at < kept_from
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
        PERFORM retention._record_expiry(expired, kept_from);
        PERFORM retention._unindex(expired);
        DELETE FROM retention._audit WHERE audit_id = ANY (expired);
    END IF;
EXCEPTION
    WHEN lock_not_available THEN
        reached := NULL;
    WHEN OTHERS THEN
        reached := NULL;
        problem := 'the audit''s period was not enforced: ' || SQLERRM;
END
$$;

CREATE OR REPLACE FUNCTION retention._audit_is_due()
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT retention._setting('audit_keep') IS NOT NULL
        AND retention._paused_because(NULL) IS NULL
        AND retention._window_is_open(clock_timestamp())
        AND retention._clock_doubt(is_tick => true) IS NULL
        AND greatest(
            '-infinity',
            (SELECT retention._unless_future(s.audit_waits_from) FROM retention._scheduler AS s),
            (SELECT max(retention._unless_future(h.changed_at)) FROM retention._history AS h
             WHERE h.object = 'setting' AND h.name = 'audit_keep')
        ) + retention._setting('purge_interval')::interval <= clock_timestamp()
$$;

-- A batch stays whole if a hold names any of its tables or subjects, or if a record of it cannot tell
-- whether it has rows of a held subject.
CREATE OR REPLACE FUNCTION retention._unheld_audit(after timestamptz, through timestamptz)
RETURNS uuid[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    held_tables constant text[] := ARRAY(
        SELECT unnest(array_remove(ARRAY[h.target, retention._new_name(h.target, h.target_oid)], NULL))
        FROM retention._binding_holds(NULL) AS h WHERE h.kind IS NULL);
    held_batches timestamptz[] := ARRAY(
        SELECT a.purged_at FROM retention._audit AS a
        WHERE a.purged_at > after AND a.purged_at <= through AND ARRAY[a.target, a.partition] && held_tables);
    held_kind text;
    held retention._ids;
BEGIN
    FOR held_kind IN SELECT DISTINCT h.kind FROM retention._binding_holds(NULL) AS h WHERE h.kind IS NOT NULL LOOP
        held.uuids := retention._held_spellings(held_kind, 'uuid', NULL)::uuid[];
        held.bigints := retention._held_spellings(held_kind, 'bigint', NULL)::bigint[];
        held.texts := retention._spellings(
            held_kind, retention._held_spellings(held_kind, 'text', NULL), after, through);
        held_batches := held_batches || ARRAY(
            WITH a AS (SELECT r.purged_at, i.* FROM retention._audit AS r, retention._ids_in(r) AS i
                WHERE i.kind = held_kind AND r.purged_at > after AND r.purged_at <= through)
            SELECT a.purged_at FROM a, unnest(a.uuid_ids) AS id WHERE id IN (SELECT unnest(held.uuids))
            UNION
            SELECT a.purged_at FROM a, unnest(a.bigint_ids) AS id WHERE id IN (SELECT unnest(held.bigints))
            UNION
            SELECT a.purged_at FROM a, unnest(a.text_ids) AS id WHERE id IN (SELECT unnest(held.texts))
            UNION
            SELECT g.purged_at FROM retention._audit_gaps(held_kind) AS g
            WHERE g.purged_at > after AND g.purged_at <= through);
    END LOOP;
    RETURN ARRAY(
        SELECT a.audit_id FROM retention._audit AS a
        WHERE a.purged_at > after AND a.purged_at <= through AND a.action <> 'expire_audit'
            -- The record of an offload is the only evidence of whose rows are in its file.
            AND a.action <> 'offload'
            AND a.purged_at <> ALL (held_batches));
END
$$;

CREATE OR REPLACE FUNCTION retention._record_expiry(expired uuid[], cutoff timestamptz)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    run retention._run;
BEGIN
    run.actor := coalesce(retention._setting('actor'), session_user);
    run.approval := (
        SELECT h.approval FROM retention._history AS h
        WHERE (h.object, h.name) = ('setting', 'audit_keep') AND h.approval IS NOT NULL
        ORDER BY h.change_id DESC LIMIT 1);
    run.policy_ref := coalesce(retention._setting('policy_ref'), run.approval);
    PERFORM retention._record(run, 'retention.audit', cutoff, ARRAY[(
        'retention.audit', 'expire_audit', cardinality(expired), 'retention.audit_id', expired, NULL, NULL, NULL
    )::retention._change]);
END
$$;
