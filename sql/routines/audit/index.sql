-- The audit's index by subject. An index entry for each id would cost a purge more than its deletes, so
-- `maintain` adds records afterwards, many at a time. Those that it has not reached yet are searched whole.

CREATE OR REPLACE FUNCTION retention._first_indexed_place()
RETURNS bigint
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(min(i.first_place), 9223372036854775807) FROM retention._audit_index AS i
$$;

CREATE OR REPLACE FUNCTION retention._shelf(hash integer)
RETURNS integer
LANGUAGE sql IMMUTABLE
AS $$ SELECT hash & 1023 $$;

CREATE OR REPLACE FUNCTION retention._hashes(ids retention._subject_ids)
RETURNS SETOF integer
LANGUAGE sql IMMUTABLE
AS $$
    SELECT uuid_hash(unnest(ids.uuid_ids))
    UNION ALL
    SELECT hashint8(unnest(ids.bigint_ids))
    UNION ALL
    SELECT hashtext(unnest(ids.text_ids) COLLATE "C")
$$;

-- Every record that has one of these ids, and some that have not.
CREATE OR REPLACE FUNCTION retention._records_to_search(ids retention._subject_ids)
RETURNS SETOF retention._audit
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
AS $$
DECLARE
    indexed_from constant bigint := retention._first_indexed_place();
    places constant bigint[] := ARRAY(
        SELECT DISTINCT i.first_place + i.numbers[n]
        FROM retention._hashes(ids) AS h (hash), LATERAL (
            SELECT * FROM retention._audit_index WHERE shelf = retention._shelf(h.hash) OFFSET 0
        ) AS i, unnest(array_positions(i.id_hashes, h.hash)) AS n);
BEGIN
    RETURN QUERY SELECT * FROM retention._audit AS a WHERE a.place < indexed_from OR a.place = ANY (places);
END
$$;

-- Adds one segment, if enough records wait to make searching them slow. Returns whether it did.
CREATE OR REPLACE FUNCTION retention._index_audit()
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = '100ms'
SET work_mem = '32MB'
SET jit = off
-- PostgreSQL takes an array for ten ids, and would keep each record's hashes in case the same ids came again.
SET enable_memoize = off
AS $$
DECLARE
    most_records constant integer := 5000;
    most_bytes constant integer := 16e6;
    indexed_from bigint;
    first bigint;
    chosen uuid[];
    bytes bigint;
BEGIN
    -- A logical subscriber receives the publisher's index, and its own would collide with that.
    IF retention._has_moved() THEN
        RETURN false;
    END IF;
    -- This keeps out other callers and the audit's expiry, and lets readers in.
    LOCK TABLE retention._audit_index IN SHARE ROW EXCLUSIVE MODE NOWAIT;
    indexed_from := retention._first_indexed_place();
    SELECT array_agg(w.audit_id), sum(w.size) INTO chosen, bytes
    FROM (
        SELECT a.audit_id, s.size, sum(s.size) OVER (ROWS UNBOUNDED PRECEDING) - s.size AS before
        FROM (SELECT * FROM retention._audit WHERE place < indexed_from ORDER BY place LIMIT most_records) AS a,
            LATERAL (SELECT coalesce(pg_column_size(a.further), 0) + coalesce(
                pg_column_size(a.uuid_ids), pg_column_size(a.bigint_ids), pg_column_size(a.text_ids), 0)) AS s (size)
    ) AS w
    WHERE w.before < most_bytes;
    IF chosen IS NULL OR (cardinality(chosen) < most_records / 10 AND bytes < most_bytes / 16) THEN
        RETURN false;
    END IF;
    first := greatest(
        (SELECT max(a.place) FROM retention._audit AS a), (SELECT max(i.first_place) FROM retention._audit_index AS i)
    ) + 1;
    UPDATE retention._audit AS a SET place = first + c.number - 1
    FROM unnest(chosen) WITH ORDINALITY AS c (audit_id, number) WHERE a.audit_id = c.audit_id;
    INSERT INTO retention._audit_index
    SELECT retention._shelf(h.hash), first, array_agg(h.hash), array_agg((a.place - first)::smallint)
    FROM retention._audit AS a, retention._ids_in(a) AS i, retention._hashes(i) AS h (hash)
    WHERE a.place >= first GROUP BY 1;
    -- A segment exists even if its records name nobody.
    INSERT INTO retention._audit_index VALUES (0, first, '{}', '{}') ON CONFLICT DO NOTHING;
    RETURN true;
EXCEPTION
    WHEN lock_not_available THEN
        RETURN false;
    WHEN OTHERS THEN
        RAISE WARNING 'the audit was not indexed, so audit_of stays slower: %', SQLERRM;
        RETURN false;
END
$$;

-- A hash can give its id away, so it goes with its record. The rest of its segment is indexed again later.
CREATE OR REPLACE FUNCTION retention._unindex(audit_ids uuid[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    first bigint;
    following bigint;
BEGIN
    LOCK TABLE retention._audit_index IN SHARE ROW EXCLUSIVE MODE;
    FOR first IN
        SELECT DISTINCT (SELECT max(i.first_place) FROM retention._audit_index AS i WHERE i.first_place <= a.place)
        FROM retention._audit AS a WHERE a.audit_id = ANY (audit_ids)
    LOOP
        CONTINUE WHEN first IS NULL;
        following := (SELECT min(i.first_place) FROM retention._audit_index AS i WHERE i.first_place > first);
        UPDATE retention._audit AS a SET place = 0 WHERE a.place >= first AND (a.place >= following) IS NOT TRUE;
        DELETE FROM retention._audit_index AS i WHERE i.first_place = first;
    END LOOP;
END
$$;

-- The records that the index does not list under just their ids, so that audit_of could miss them.
CREATE OR REPLACE FUNCTION retention._misindexed(since timestamptz)
RETURNS SETOF uuid
LANGUAGE plpgsql STABLE
-- PostgreSQL takes an array for ten ids, and would sort them all.
SET enable_sort = off
SET enable_memoize = off
AS $$
DECLARE
    indexed_from constant bigint := retention._first_indexed_place();
    lowest constant bigint := (
        SELECT min(a.place) FROM retention._audit AS a WHERE a.place >= indexed_from AND a.purged_at >= since);
BEGIN
    IF lowest IS NULL THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH listed AS MATERIALIZED (
        SELECT e.place, sum(e.hash) AS checksum
        FROM (
            SELECT i.shelf, i.first_place + unnest(i.numbers) AS place, unnest(i.id_hashes) AS hash
            FROM retention._audit_index AS i
            -- No segment has more records than a smallint can count.
            WHERE i.first_place > lowest - 32768) AS e
        WHERE e.shelf = retention._shelf(e.hash) GROUP BY 1
    )
    SELECT a.audit_id FROM retention._audit AS a LEFT JOIN listed AS l USING (place)
    WHERE a.place >= lowest AND a.purged_at >= since AND l.checksum IS DISTINCT FROM (
        SELECT sum(s.part) FROM retention._ids_in(a) AS i,
            LATERAL (SELECT sum(h.hash) FROM retention._hashes(i) AS h (hash)) AS s (part));
END
$$;
