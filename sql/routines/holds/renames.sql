-- Holds, subjects, minimums, erasure rules and links follow a renamed table by its OID, which a restore does not keep.

-- The name that a declared table has now, if it exists and that is another.
CREATE OR REPLACE FUNCTION retention._new_name(declared_name text, declared oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT nullif((pg_identify_object('pg_class'::regclass, declared, 0)).identity, declared_name)
$$;

-- Every purge asks this. Most of these tables are empty, and planning a query on each would be most of its time.
CREATE OR REPLACE FUNCTION retention._followed_tables()
RETURNS TABLE (name text, oid oid)
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN QUERY SELECT s.target, s.target_oid FROM retention._subject AS s;
    IF pg_relation_size('retention._hold') > 0 THEN
        RETURN QUERY SELECT h.target, h.target_oid FROM retention._hold AS h WHERE h.kind IS NULL AND h.released_at IS NULL;
    END IF;
    IF pg_relation_size('retention._minimum') + pg_relation_size('retention._erasure_rule')
        + pg_relation_size('retention._link') > 0 THEN
        RETURN QUERY
        SELECT m.target, m.target_oid FROM retention._minimum AS m
        UNION ALL SELECT r.target, r.target_oid FROM retention._erasure_rule AS r
        UNION ALL SELECT l.parent, l.parent_oid FROM retention._link AS l
        UNION ALL SELECT l.child, l.child_oid FROM retention._link AS l;
    END IF;
END
$$;

-- This also runs in the application's migrations, which may overlap, so it waits for no lock.
CREATE OR REPLACE FUNCTION retention._note_renames()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF pg_relation_size('retention._covering_key') > 0 THEN
        PERFORM retention._rename_covering_keys();
    END IF;
    PERFORM FROM retention._followed_tables() AS t WHERE t.name <> t.oid::regclass::text;
    IF NOT FOUND AND pg_relation_size('retention._renamed') = 0 THEN
        RETURN;
    ELSIF NOT retention._oids_are_ours() THEN
        RETURN;
    END IF;
    INSERT INTO retention._renamed
    SELECT t.oid, n.name FROM retention._followed_tables() AS t, retention._new_name(t.name, t.oid) AS n (name)
    WHERE n.name IS NOT NULL EXCEPT TABLE retention._renamed;
    BEGIN
        DELETE FROM retention._renamed WHERE ctid = ANY (ARRAY(
            SELECT r.ctid FROM retention._renamed AS r
            WHERE NOT EXISTS (
                SELECT FROM retention._followed_tables() AS t
                WHERE t.oid = r.declared_oid AND retention._new_name(t.name, t.oid) = r.name)
            FOR UPDATE OF r SKIP LOCKED));
    EXCEPTION WHEN serialization_failure THEN
        RETURN; -- Someone has removed it since our snapshot.
    END;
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
