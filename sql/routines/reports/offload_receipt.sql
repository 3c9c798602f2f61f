-- The files that have a subject's rows, for a receipt. A file's size and its other rows would tell of other people.

-- `affected` is NULL where the audit cannot tell whether a file has rows of the subject.
CREATE OR REPLACE FUNCTION retention._receipt_files(subject_kind text, id text)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM retention._offload_file) THEN
        RETURN '[]';
    END IF;
    RETURN (
        WITH named AS (
            SELECT a.audit_id, sum(a.affected) AS affected FROM retention._audit_of(subject_kind, id) AS a
            WHERE a.action = 'offload' GROUP BY 1
        ), reached AS (
            SELECT t.rel::regclass::text AS name,
                retention._subjects_known_since(subject_kind, retention._tables_around(t.rel)) AS known_since
            FROM (SELECT DISTINCT unnest(retention._tables_of_kind(subject_kind))) AS t (rel)
        )
        SELECT coalesce(jsonb_agg(jsonb_build_object(
            'destination', f.destination, 'file', f.path, 'target', f.source, 'affected', n.affected,
            'moved_at', f.moved_at) ORDER BY f.moved_at), '[]')
        FROM retention._offload_file AS f LEFT JOIN named AS n USING (audit_id)
        WHERE f.audit_id IS NOT NULL AND (n.affected IS NOT NULL OR EXISTS (
            SELECT FROM reached AS r WHERE r.name IN (f.archive, f.source) AND NOT EXISTS (
                SELECT FROM retention._audit AS a
                WHERE a.audit_id = f.audit_id AND a.names_all AND a.purged_at > r.known_since
                    AND NOT f.has_ownerless))));
END
$$;

-- A restore would otherwise seem whole while some of the rows that it is about are in files.
CREATE OR REPLACE FUNCTION retention._warn_of_offloaded(policy_name text, run_id bigint, subject_kind text, id text)
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    of_subject constant jsonb := CASE WHEN subject_kind IS NOT NULL THEN retention._receipt_files(subject_kind, id) END;
    sources constant text := (
        SELECT string_agg(DISTINCT f.source, ', ') FROM retention._offload_file AS f
        WHERE f.policy = policy_name AND f.audit_id IS NOT NULL
            AND (f.archived_by @> _warn_of_offloaded.run_id) IS NOT false
            AND (of_subject @> jsonb_build_array(jsonb_build_object('file', f.path))) IS NOT false);
BEGIN
    IF sources IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('rows of %s have been offloaded, and a restore does not bring those back', sources),
            HINT = 'See retention.offloaded_files.';
    END IF;
END
$$;
