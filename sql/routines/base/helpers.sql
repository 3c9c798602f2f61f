-- Small helpers that several topics share.

-- From the live count, which a crash resets, or else as of the last VACUUM or ANALYZE.
CREATE OR REPLACE FUNCTION retention._estimated_rows(rel oid, reltuples real)
RETURNS bigint
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(nullif(pg_stat_get_live_tuples(rel), 0), greatest(reltuples, 0)::bigint)
$$;

-- The planner takes instants as numbers, which no setting of the session can change.
CREATE OR REPLACE FUNCTION retention._microseconds(instant timestamptz)
RETURNS bigint
LANGUAGE sql STABLE
AS $$
    SELECT (extract(epoch FROM instant) * 1000000)::bigint
$$;

CREATE OR REPLACE FUNCTION retention._rows(row_count bigint)
RETURNS text
LANGUAGE sql IMMUTABLE
AS $$
    SELECT coalesce(row_count, 0)::text || CASE row_count WHEN 1 THEN ' row' ELSE ' rows' END
$$;

CREATE OR REPLACE FUNCTION retention._is_superuser(role_name name)
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = role_name AND rolsuper)
$$;

CREATE OR REPLACE FUNCTION retention._note_change(
    object text, name text, before jsonb, after jsonb, approval text DEFAULT null, reasons text[] DEFAULT null
)
RETURNS void
LANGUAGE sql
AS $$
    INSERT INTO retention._history (object, name, change, before, after, approval, removes_more)
    VALUES (object, name, CASE WHEN before IS NULL THEN 'set' WHEN after IS NULL THEN 'dropped' ELSE 'changed' END,
            before, after, nullif(btrim(approval), ''), reasons)
$$;
