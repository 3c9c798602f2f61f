-- What this transaction has written, from its own statistics and from the marks on row versions.

-- For every table of the application. Earlier transactions count too, so only a difference means anything.
CREATE OR REPLACE FUNCTION retention._writes_so_far()
RETURNS retention._writes[]
LANGUAGE plpgsql
SET enable_seqscan = on
AS $$
BEGIN
    IF NOT current_setting('track_counts')::boolean THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'track_counts is off, so what triggers and functions change can be neither checked nor audited',
            HINT = 'Turn track_counts on.';
    END IF;
    RETURN ARRAY(
        SELECT ROW(c.oid, pg_relation_filenode(c.oid), pg_stat_get_xact_tuples_inserted(c.oid),
            pg_stat_get_xact_tuples_updated(c.oid), pg_stat_get_xact_tuples_deleted(c.oid))::retention._writes
        FROM pg_class AS c
        WHERE c.relkind = 'r' AND c.relpersistence <> 't' AND c.relnamespace <> 'retention'::regnamespace
            AND (c.oid >= 16384 OR c.oid IN ('pg_attribute'::regclass, 'pg_inherits'::regclass)));
END
$$;

-- The tables written since. One that was truncated, rewritten or dropped has no filenode here, and no true counts.
CREATE OR REPLACE FUNCTION retention._writes_since(before retention._writes[])
RETURNS SETOF retention._writes
LANGUAGE plpgsql
AS $$
DECLARE
    moved retention._writes;
BEGIN
    FOR moved IN
        SELECT w.rel, CASE WHEN count(w.filenode) = 2 AND min(w.filenode) = max(w.filenode) THEN min(w.filenode) END,
            sum(s.sign * w.inserted), sum(s.sign * w.updated), sum(s.sign * w.deleted)
        FROM (VALUES (-1, before), (1, retention._writes_so_far())) AS s (sign, writes), unnest(s.writes) AS w
        GROUP BY w.rel
        HAVING min(s.sign) = -1 AND (count(w.filenode) < 2 OR min(w.filenode) <> max(w.filenode)
            OR sum(s.sign * (w.inserted + w.updated + w.deleted)) <> 0)
    LOOP
        IF moved.rel < 16384 THEN
            -- A column may have been dropped or a partition detached, which takes from every row.
            RETURN QUERY
            SELECT w.rel, NULL::oid, w.inserted, w.updated, w.deleted FROM unnest(before) AS w
            WHERE CASE moved.rel WHEN 'pg_attribute'::regclass THEN moved.updated ELSE moved.deleted END > 0
                AND w.rel IN (
                    SELECT l.relation FROM pg_locks AS l WHERE l.pid = pg_backend_pid() AND l.mode = 'AccessExclusiveLock');
        -- Another session can have truncated or rewritten the table. If we did, we still have its exclusive lock.
        ELSIF moved.filenode IS NOT NULL OR EXISTS (
            SELECT FROM pg_locks AS l
            WHERE l.pid = pg_backend_pid() AND l.relation = moved.rel AND l.mode = 'AccessExclusiveLock'
        ) THEN
            RETURN NEXT moved;
        END IF;
    END LOOP;
END
$$;

-- Greater than every transaction id given out so far. Only a write gets a new id, so this writes and rolls back.
CREATE OR REPLACE FUNCTION retention._fresh_xid()
RETURNS xid8
LANGUAGE plpgsql
AS $$
DECLARE
    own constant xid8 := pg_current_xact_id();
    fresh xid;
BEGIN
    INSERT INTO retention._lookout VALUES (pg_backend_pid()) RETURNING xmin INTO fresh;
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN (own::text::bigint + age(own::xid) - age(fresh))::text::xid8;
END
$$;

-- True if the id was given out between the two in `span`, and has neither committed nor rolled back.
-- Such a transaction's work shows only to itself.
CREATE OR REPLACE FUNCTION retention._is_open_xid(id xid, span jsonb)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    first_xid constant xid8 := span ->> 'first_xid';
    widened constant bigint := first_xid::text::bigint + age(first_xid::xid) - age(id);
BEGIN
    RETURN CASE WHEN widened > first_xid::text::bigint AND widened < (span ->> 'last_xid')::bigint
        THEN pg_xact_status(widened::text::xid8) = 'in progress' ELSE false END;
END
$$;

-- For the xmax of a row version that has gone: true if this transaction ended it. A version that was
-- locked first has a multixact there, which nothing but its number tells from a transaction.
CREATE OR REPLACE FUNCTION retention._was_ended_here(mark xid, span jsonb)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    IF mxid_age(mark) BETWEEN 1 AND (mxid_age('1') - (span ->> 'multixacts')::bigint) & 4294967295 THEN
        IF EXISTS (
            SELECT FROM pg_get_multixact_members(mark) AS m
            WHERE m.mode IN ('upd', 'nokeyupd') AND retention._is_open_xid(m.xid, span)
        ) THEN
            RETURN true;
        END IF;
    END IF;
    RETURN retention._is_open_xid(mark, span);
END
$$;

-- How many of the rows `before` are not among those `remaining`, by who ended them.
CREATE OR REPLACE FUNCTION retention._ended(
    before retention._marked, remaining retention._marked, span jsonb, OUT here bigint, OUT elsewhere bigint
)
LANGUAGE sql
SET work_mem = '32MB'
AS $$
    SELECT coalesce(sum(m.versions) FILTER (WHERE m.is_here), 0),
        coalesce(sum(m.versions) FILTER (WHERE NOT m.is_here), 0)
    FROM (
        SELECT retention._was_ended_here(gone.mark::xid, span) AS is_here, count(*) AS versions
        FROM (
            SELECT min(r.mark) AS mark
            FROM (
                SELECT unnest(before.rels), unnest(before.tids), unnest(before.marks)::text
                UNION ALL
                SELECT unnest(remaining.rels), unnest(remaining.tids), NULL) AS r (rel, tid, mark)
            GROUP BY r.rel, r.tid HAVING count(*) = count(r.mark)) AS gone
        GROUP BY gone.mark) AS m
$$;

-- For a trim, whose caller may count on her keys staying deferred. It fires only the constraint triggers of the
-- tables written since `before`, and then defers those again that are declared so.
CREATE OR REPLACE FUNCTION retention._fire_deferred_triggers(context jsonb, before retention._writes[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    fired text[] := '{}';
    deferred text[] := '{}';
    names text[];
BEGIN
    WHILE EXISTS (SELECT FROM pg_trigger AS g WHERE g.tgdeferrable AND NOT g.tgisinternal) LOOP
        SELECT array_agg(DISTINCT k.name), deferred || array_agg(DISTINCT k.name) FILTER (WHERE c.condeferred)
        INTO names, deferred
        FROM retention._writes_since(before) AS w
        JOIN pg_constraint AS c ON c.conrelid = w.rel AND c.contype = 't' AND c.condeferrable,
            format('%s.%I', c.connamespace::regnamespace, c.conname) AS k (name)
        WHERE k.name <> ALL (fired);
        EXIT WHEN names IS NULL;
        fired := fired || names;
        PERFORM retention._execute(NULL::text, context,
            format('SET CONSTRAINTS %s IMMEDIATE', array_to_string(names, ', ')), returns_rows => false);
    END LOOP;
    IF deferred <> '{}' THEN
        PERFORM retention._command(context, format('SET CONSTRAINTS %s DEFERRED', array_to_string(deferred, ', ')));
    END IF;
END
$$;
