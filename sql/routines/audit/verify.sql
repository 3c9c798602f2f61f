CREATE OR REPLACE FUNCTION retention._read_log(paths text[], since timestamptz)
RETURNS TABLE (audit_id uuid, digest text, affected numeric, origin text, xid xid8, purged_at timestamptz)
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    path text;
    chunk jsonb;
BEGIN
    FOR path IN SELECT jsonb_array_elements_text(retention._ask('verify.find_logs', jsonb_build_object(
        'paths', paths, 'first_month', CASE WHEN since > 'epoch' THEN left(retention._utc_text(since), 7) END)))
    LOOP
        chunk := '{"position": 0}';
        WHILE chunk ->> 'position' IS NOT NULL LOOP
            chunk := retention._ask('verify.read_entries',
                jsonb_build_object('path', path, 'position', chunk -> 'position'));
            RETURN QUERY SELECT * FROM jsonb_to_recordset(chunk -> 'entries')
                AS entry (audit_id uuid, digest text, affected numeric, origin text, xid xid8, purged_at timestamptz);
        END LOOP;
    END LOOP;
END
$$;

-- Whether this snapshot is merely too early to see what that transaction logged.
CREATE OR REPLACE FUNCTION retention._is_in_flight(xid xid8)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN NOT pg_visible_in_snapshot(xid, pg_current_snapshot()) AND pg_xact_status(xid) <> 'aborted';
EXCEPTION WHEN invalid_parameter_value THEN
    -- An id from the future: a standby has yet to replay it, and a primary lost it in a crash.
    RETURN pg_is_in_recovery();
END
$$;

-- STABLE, so that the audit is read as it stood before the log was.
CREATE OR REPLACE FUNCTION retention.verify_audit(since timestamptz DEFAULT null)
RETURNS TABLE (audit_id uuid, problem text, purged_at timestamptz)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
DECLARE
    earliest constant timestamptz := coalesce(since, '-infinity');
    here constant text := retention._database_identity();
    paths text[];
    unverifiable bigint;
BEGIN
    SELECT array_agg(DISTINCT a.log_file), count(*) FILTER (WHERE a.log_file IS NULL) INTO paths, unverifiable
    FROM retention._audit AS a WHERE a.purged_at >= earliest;
    IF unverifiable > 0 THEN
        RAISE WARNING 'audit records that went to the server''s log cannot be verified: % skipped', unverifiable;
    END IF;
    RETURN QUERY
    WITH compared AS (
        SELECT coalesce(a.audit_id, l.audit_id) AS audit_id, coalesce(a.purged_at, l.purged_at) AS purged_at,
            l.origin, l.xid,
            CASE
                WHEN a.audit_id IS NULL THEN 'orphan'
                WHEN l.audit_id IS NULL THEN CASE WHEN a.log_file IS NOT NULL THEN 'missing' END
                WHEN (a.digest, a.affected) <> (l.digest, l.affected) THEN 'altered'
                WHEN a.audit_id IN (SELECT retention._misindexed(earliest)) THEN 'misindexed'
            END AS problem,
            -- Databases share the log. Lines from before a restore are ours up to the last that we have.
            max(a.purged_at) OVER (PARTITION BY l.origin) AS ours_until
        FROM (
            SELECT r.audit_id, r.purged_at, r.affected, r.log_file, retention._digest(r) AS digest
            FROM retention._audit AS r WHERE r.purged_at >= earliest
        ) AS a
        FULL JOIN (
            SELECT * FROM retention._read_log(array_remove(paths || retention._log_path(now()), NULL), since) AS line
            WHERE line.purged_at >= earliest
            UNION ALL SELECT * FROM retention._queued_lines() AS line WHERE line.purged_at >= earliest
        ) AS l ON l.audit_id = a.audit_id
    )
    SELECT DISTINCT c.audit_id, c.problem, c.purged_at
    FROM compared AS c
    WHERE CASE
            WHEN c.problem <> 'orphan' THEN true
            WHEN c.origin = here THEN c.problem = 'orphan' AND NOT retention._is_in_flight(c.xid)
            ELSE c.problem = 'orphan' AND c.purged_at <= c.ours_until
        END
        AND NOT EXISTS (
            SELECT FROM retention._audit AS e, unnest(e.uuid_ids) AS expired (audit_id)
            WHERE e.action = 'expire_audit' AND expired.audit_id = c.audit_id AND c.problem = 'orphan')
    ORDER BY c.purged_at, c.audit_id;
END
$$;
COMMENT ON FUNCTION retention.verify_audit IS
'Compares the audit with the system log, and lists each record that is an orphan, missing, altered or misindexed.';
