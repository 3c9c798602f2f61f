-- Writes the audit and then the system log. If either fails, so does the caller's change.
CREATE OR REPLACE FUNCTION retention._record(
    run retention._run, policy_name text, cutoff_used timestamptz, changes retention._change[],
    partition_name text DEFAULT null
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    moment constant timestamptz := clock_timestamp();
    path constant text := retention._log_path(moment);
    entries constant jsonb := retention._write_audit(run, policy_name, cutoff_used, changes,
        array_fill(partition_name, ARRAY[coalesce(cardinality(changes), 0)]), moment, path);
BEGIN
    IF entries IS NOT NULL THEN
        PERFORM retention._write_log(path, entries);
    END IF;
END
$$;

-- The first half of _record. `partitions` names that of each change. The caller must log the entries returned before
-- it commits.
CREATE OR REPLACE FUNCTION retention._write_audit(
    run retention._run, policy_name text, cutoff_used timestamptz, changes retention._change[],
    partitions text[], moment timestamptz, known_path text DEFAULT null
)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    path constant text := coalesce(known_path, retention._log_path(moment));
    origin constant text := retention._database_identity();
    entries jsonb;
BEGIN
    -- Unlike unnest, subscripts make no copy of the ids.
    WITH line AS MATERIALIZED (
        SELECT n, coalesce(partitions[n], '') AS part, (changes[n]).target, (changes[n]).action,
            (changes[n]).affected IS NULL AS is_further, (changes[n]).subject_kind IS NULL AS has_no_kind
        FROM generate_subscripts(changes, 1) AS n
    ), further AS (
        SELECT l.part, l.target, l.action, min(l.n) FILTER (WHERE NOT l.is_further) AS first,
            array_agg(l.n) FILTER (WHERE l.is_further AND NOT l.has_no_kind) AS numbers,
            bool_or(l.is_further AND l.has_no_kind) AS has_gap
        FROM line AS l GROUP BY 1, 2, 3
    ), written AS (
        INSERT INTO retention._audit AS a (
            run_id, policy, target, action, partition, affected, subject_kind,
            uuid_ids, bigint_ids, text_ids, counts, cutoff, policy_ref, actor, approval, purged_at, log_file,
            further, names_all)
        SELECT run.run_id, policy_name, c.target, c.action, partitions[c.n], c.affected, c.subject_kind,
            c.uuid_ids, c.bigint_ids, c.text_ids, c.counts, cutoff_used, run.policy_ref, run.actor, run.approval,
            moment, path,
            CASE WHEN c.n = f.first AND f.numbers IS NOT NULL THEN ARRAY(
                SELECT ((changes[m]).subject_kind, (changes[m]).uuid_ids, (changes[m]).bigint_ids,
                    (changes[m]).text_ids, (changes[m]).counts)::retention._subject_ids
                FROM unnest(f.numbers) AS m) END,
            NOT f.has_gap AND c.action <> 'trigger'
        FROM (SELECT l.n, l.part, (changes[l.n]).* FROM line AS l WHERE NOT l.is_further) AS c
        JOIN further AS f USING (part, target, action)
        RETURNING jsonb_build_object(
            'audit_id', a.audit_id, 'digest', retention._digest(a), 'purged_at', retention._utc_text(a.purged_at),
            'database', current_database(), 'origin', origin, 'xid', pg_current_xact_id(), 'run_id', a.run_id,
            'policy', a.policy, 'target', a.target, 'partition', a.partition, 'action', a.action,
            'affected', a.affected, 'policy_ref', a.policy_ref, 'actor', a.actor, 'db_user', a.db_user) AS entry
    )
    SELECT jsonb_agg(written.entry) INTO entries FROM written;
    RETURN entries;
END
$$;

CREATE OR REPLACE FUNCTION retention._utc_text(moment timestamptz)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"+00:00"')
$$;

-- A SQL_ASCII database may hold bytes that are no UTF-8.
CREATE OR REPLACE FUNCTION retention._bytes(content text)
RETURNS bytea
LANGUAGE sql STABLE
AS $$
    SELECT convert_to(content, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN name 'SQL_ASCII' ELSE 'UTF8' END)
$$;

-- The part of a record's digest that its further subjects add.
CREATE OR REPLACE FUNCTION retention._further_digests(further retention._subject_ids[])
RETURNS text
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN ARRAY(
        SELECT ARRAY[
            f.kind, encode(sha256(array_send(f.uuid_ids)), 'hex'), encode(sha256(array_send(f.bigint_ids)), 'hex'),
            encode(sha256(retention._bytes(f.text_ids::text)), 'hex'), encode(sha256(array_send(f.counts)), 'hex')]
        FROM unnest(further) AS f)::text;
END
$$;

-- Logs already written depend on this form, so it may never change, nor depend on a session's settings.
-- That is why text ids are not sent in binary: that would be in the client's encoding.
-- A record of 0.1.0 has neither `further` nor `names_all`, and so nothing is appended for it.
-- With no subquery this is inlined, which spares a copy of the record with all its ids.
CREATE OR REPLACE FUNCTION retention._digest(a retention._audit)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT encode(sha256(retention._bytes(ARRAY[
        a.audit_id::text, a.run_id::text, a.policy, a.target, a.action, a.partition, a.affected::text,
        a.subject_kind, a.policy_ref, a.actor, a.approval, a.db_user::text,
        encode(timestamptz_send(a.cutoff), 'hex'), encode(timestamptz_send(a.purged_at), 'hex'),
        encode(sha256(array_send(a.uuid_ids)), 'hex'), encode(sha256(array_send(a.bigint_ids)), 'hex'),
        encode(sha256(retention._bytes(a.text_ids::text)), 'hex'), encode(sha256(array_send(a.counts)), 'hex')
    ]::text || CASE WHEN a.further IS NOT NULL THEN a.names_all::text || retention._further_digests(a.further)
        WHEN a.names_all THEN 'true{}' ELSE '' END)), 'hex')
$$;

-- Privileges alone would let a member of pg_write_all_data in.
CREATE OR REPLACE FUNCTION retention._keep_append_only()
RETURNS trigger
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF (TG_OP = 'INSERT' OR TG_NAME = 'owner_only')
        AND pg_has_role((SELECT relowner FROM pg_class WHERE oid = TG_RELID), 'USAGE') THEN
        RETURN NULL;
    END IF;
    RAISE insufficient_privilege USING
        MESSAGE = format('%s on retention.%s is not allowed', TG_OP, TG_TABLE_NAME),
        DETAIL = 'Only pg_retention adds to this record, and nobody changes it.';
END
$$;

CREATE OR REPLACE FUNCTION retention._allow_only_expiry()
RETURNS trigger
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF EXISTS (
        SELECT audit_id FROM removed
        EXCEPT
        SELECT unnest(a.uuid_ids) FROM retention._audit AS a WHERE a.action = 'expire_audit' AND a.purged_at >= now()
    ) THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'DELETE on retention._audit is not allowed',
            HINT = 'To give the audit a period, call retention.configure(audit_keep => ...).';
    END IF;
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER append_only BEFORE INSERT OR TRUNCATE OR UPDATE OF
audit_id, run_id, policy, target, action, partition, affected, subject_kind, uuid_ids, bigint_ids, text_ids, counts,
cutoff, policy_ref, actor, approval, db_user, purged_at, log_file, further, names_all ON retention._audit
FOR EACH STATEMENT EXECUTE FUNCTION retention._keep_append_only();

-- The index is no part of the record, but whoever could change it could hide records from audit_of.
CREATE OR REPLACE TRIGGER owner_only BEFORE UPDATE OF place ON retention._audit
FOR EACH STATEMENT EXECUTE FUNCTION retention._keep_append_only();

CREATE OR REPLACE TRIGGER owner_only BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON retention._audit_index
FOR EACH STATEMENT EXECUTE FUNCTION retention._keep_append_only();

CREATE OR REPLACE TRIGGER only_expiry AFTER DELETE ON retention._audit REFERENCING OLD TABLE AS removed
FOR EACH STATEMENT EXECUTE FUNCTION retention._allow_only_expiry();

CREATE OR REPLACE TRIGGER append_only BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON retention._history
FOR EACH STATEMENT EXECUTE FUNCTION retention._keep_append_only();
