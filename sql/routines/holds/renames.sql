-- Holds, subjects, minimums, erasure rules and links follow a renamed table by its OID, which a restore does not keep.

-- The name that a declared table has now, if it exists and that is another.
CREATE OR REPLACE FUNCTION retention._new_name(declared_name text, declared oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT nullif((pg_identify_object('pg_class'::regclass, declared, 0)).identity, declared_name)
$$;

CREATE OR REPLACE FUNCTION retention._note_renames()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    renames constant retention._renamed[] := ARRAY(
        SELECT DISTINCT (t.oid, n.name)::retention._renamed
        FROM (
            SELECT h.target, h.target_oid FROM retention._hold AS h WHERE h.kind IS NULL AND h.released_at IS NULL
            UNION ALL SELECT s.target, s.target_oid FROM retention._subject AS s
            UNION ALL SELECT m.target, m.target_oid FROM retention._minimum AS m
            UNION ALL SELECT r.target, r.target_oid FROM retention._erasure_rule AS r
            UNION ALL SELECT l.parent, l.parent_oid FROM retention._link AS l
            UNION ALL SELECT l.child, l.child_oid FROM retention._link AS l
        ) AS t (name, oid), retention._new_name(t.name, t.oid) AS n (name)
        WHERE n.name IS NOT NULL ORDER BY 1);
BEGIN
    IF renames = ARRAY(SELECT DISTINCT r FROM retention._renamed AS r ORDER BY 1) OR NOT retention._oids_are_ours() THEN
        RETURN;
    END IF;
    -- Whoever has the lock is noting the same.
    IF pg_try_advisory_xact_lock('retention._renamed'::regclass::oid::integer, 0) THEN
        DELETE FROM retention._renamed;
        INSERT INTO retention._renamed SELECT * FROM unnest(renames);
    END IF;
END
$$;

-- What a declared table is in a restored database. No table has OID 0, so one that is missing stays so
-- even if a table of its name appears later.
CREATE OR REPLACE FUNCTION retention._restored_oid(declared_name text, declared oid)
RETURNS oid
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(
        (SELECT max(to_regclass(r.name)::oid) FROM retention._renamed AS r WHERE r.declared_oid = declared),
        to_regclass(declared_name), 0)
$$;
