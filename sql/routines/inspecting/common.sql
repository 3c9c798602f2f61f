-- What inspecting.timing needs beside a policy's facts.
CREATE OR REPLACE FUNCTION retention._timing(policy retention._policy, terms jsonb)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object(
        'policies', retention._compiled_policies(), 'keep', terms -> 'keep',
        'layout', CASE WHEN policy.type = 'partition' THEN retention._required_layout(policy) END)
$$;

-- Who reads a table where no policy says: an author who may, the nearest first.
CREATE OR REPLACE FUNCTION retention._reader_of(rel oid)
RETURNS name
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    near constant text[] := retention._tables_around(rel)::regclass[]::text[];
    reader name;
BEGIN
    SELECT d.author INTO reader
    FROM (
        SELECT 1 AS preference, s.target, s.author FROM retention._subject AS s
        UNION ALL
        SELECT 2, p.target, p.author FROM retention._policy AS p
    ) AS d
    JOIN pg_roles AS r ON r.rolname = d.author
    WHERE has_table_privilege(r.oid, rel, 'SELECT')
    ORDER BY d.target = ANY (near) DESC, d.preference, d.author LIMIT 1;
    IF reader IS NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('no role that has declared a policy or a subject may read %s', rel::regclass);
    END IF;
    RETURN reader;
END
$$;

-- The planner's arguments for a question about one table, apart from any policy.
CREATE OR REPLACE FUNCTION retention._read_by(reader name, rel oid, terms jsonb)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object(
        'facts', retention._surroundings(rel, terms || jsonb_build_object('reader', reader)),
        'reader', reader, 'table', rel::bigint)
$$;

-- Each of `starts`, with itself and every table that it owns. A partition stands for its whole tree.
-- `upwards` also goes from a table to those it inherits from, through which its rows can be reached.
CREATE OR REPLACE FUNCTION retention._owned_by(starts oid[], upwards boolean DEFAULT true)
RETURNS TABLE (start oid, rel oid)
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE relation AS MATERIALIZED (
        SELECT * FROM retention._relations() AS r WHERE r.owns AND (upwards OR NOT r.is_upward)
    ),
    below (start, rel) AS (
        SELECT s.oid, retention._root(s.oid) FROM unnest(starts) AS s (oid) WHERE s.oid IS NOT NULL
        UNION
        SELECT b.start, r.child FROM below AS b JOIN relation AS r ON r.parent = b.rel
    )
    SELECT * FROM below
$$;

-- The relations on which another session has, or waits for, one of these locks.
CREATE OR REPLACE FUNCTION retention._locked_by_others(modes text[])
RETURNS oid[]
LANGUAGE sql
AS $$
    SELECT ARRAY(
        SELECT DISTINCT l.relation FROM pg_locks AS l
        WHERE l.locktype = 'relation' AND l.mode = ANY (modes) AND l.pid IS DISTINCT FROM pg_backend_pid()
            AND l.database = (SELECT d.oid FROM pg_database AS d WHERE d.datname = current_database()))
$$;
