-- Warnings of what a policy will leave behind. Each is a JSON object with a message, a detail and a hint.

CREATE OR REPLACE FUNCTION retention._leftovers(policy retention._policy)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN (
        SELECT (answer -> 'blocked_parents') || to_jsonb(ARRAY(
            SELECT jsonb_build_object(
                'message', format('policy "%s" leaves the large objects of %s.%I readable', policy.name, c.oid::regclass, lo),
                'detail', 'PostgreSQL keeps a large object when the last value that names it goes.',
                'hint', format('If the column names large objects, install the extension lo and run: CREATE TRIGGER %I '
                    'BEFORE UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION lo_manage(%I).',
                    'unlink_' || lo, c.oid::regclass, lo))
            FROM jsonb_to_recordset(answer -> 'changes') AS c (oid oid, columns text[]),
                unnest(retention._unmanaged_large_objects(
                    c.oid, CASE WHEN c.columns IS NULL THEN 'DELETE' ELSE 'UPDATE' END)) AS lo
            WHERE c.columns IS NULL OR lo = ANY (c.columns)))
        FROM retention._ask('declare.leftovers', jsonb_build_object(
            'facts', retention._facts_around(policy.target_oid, NULL, retention._tables_around(policy.target_oid) || ARRAY(
                -- A parent that only sets a key to NULL owns nothing here, yet it waits too.
                SELECT unnest(retention._with_descendants(array_agg(r.parent))) FROM retention._relations() AS r
                WHERE r.child = retention._root(policy.target_oid))),
            'name', policy.name)) AS answer);
END
$$;

CREATE OR REPLACE FUNCTION retention._warn(warnings jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    warning record;
BEGIN
    FOR warning IN SELECT * FROM jsonb_to_recordset(warnings) AS w (message text, detail text, hint text) LOOP
        RAISE WARNING USING MESSAGE = warning.message, DETAIL = warning.detail, HINT = warning.hint;
    END LOOP;
END
$$;
