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
                WHERE a.audit_id = f.audit_id AND a.names_all AND a.purged_at > r.known_since))));
END
$$;
