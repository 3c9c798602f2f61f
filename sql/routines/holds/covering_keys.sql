-- A migration that drops a foreign key takes the rows below it out of a hold's or a minimum's reach, and the catalog
-- keeps no trace of that. So the keys that they pass through are remembered, and nothing near a lost one is removed.

-- The keys through which holds of these kinds, and whatever covers these tables, reach other rows.
CREATE OR REPLACE FUNCTION retention._covering_keys(kinds text[], sources text[])
RETURNS SETOF retention._covering_key
LANGUAGE plpgsql STABLE
SET jit = off
AS $$
BEGIN
    IF (kinds = '{}' AND sources = '{}') OR NOT EXISTS (SELECT FROM pg_constraint AS k WHERE k.contype = 'f') THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH RECURSIVE subject AS MATERIALIZED (
        SELECT s.kind, retention._root(to_regclass(s.target)) AS rel, s.id, s.declared FROM retention._subjects() AS s
        WHERE kinds <> '{}' AND s.kind = ANY (kinds)
    ), owning AS MATERIALIZED (
        SELECT r.parent, r.child FROM retention._live_relations() AS r WHERE r.owns
    ), reached (kind, source, rel) AS (
        SELECT s.kind, NULL, s.rel FROM subject AS s
        UNION SELECT NULL, s.name, retention._root(to_regclass(s.name)) FROM unnest(sources) AS s (name)
        UNION SELECT r.kind, r.source, o.child FROM reached AS r JOIN owning AS o ON o.parent = r.rel
    ), key AS (
        SELECT r.kind, r.source, c.*, k.owns, retention._column_names(c.conrelid, c.conkey) AS names
        FROM retention._keys() AS k JOIN reached AS r ON r.rel = retention._root(k.parent)
        JOIN pg_constraint AS c ON c.oid = k.key WHERE k.holds
    )
    SELECT gen_random_uuid(), k.kind, k.source, k.conname::text, k.conrelid::regclass::text, k.confrelid::regclass::text,
        k.names, named.is_declared IS NULL AND (k.confdeltype = 'c' OR retention._is_required_key(k.conrelid, k.conkey)),
        (SELECT coalesce(max(s.position), 0) FROM retention._subject AS s WHERE s.position < 1e15),
        k.conrelid, k.confrelid, k.conkey, (SELECT retention._database_identity())
    FROM key AS k, LATERAL (
        SELECT bool_or(s.declared) FROM subject AS s
        WHERE s.kind = k.kind AND s.rel = retention._root(k.conrelid) AND s.id = ANY (k.names)) AS named (is_declared)
    -- A column that is a declared subject needs no key, and one that is a subject by its key need not be required.
    WHERE coalesce(NOT named.is_declared, k.owns);
END
$$;

-- Equal for two records that say the same.
CREATE OR REPLACE FUNCTION retention._covering_key_text(known retention._covering_key)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT (to_jsonb(known) - '{record_id, last_subject}'::text[])::text
$$;

CREATE OR REPLACE FUNCTION retention._remember_keys(kinds text[], sources text[])
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    -- Under SERIALIZABLE, two holds that both read and add records could fail each other. A tick removes repeats.
    IF retention._has_one_snapshot() THEN
        INSERT INTO retention._covering_key SELECT * FROM retention._covering_keys(kinds, sources);
    ELSE
        INSERT INTO retention._covering_key SELECT k.* FROM retention._covering_keys(kinds, sources) AS k
        WHERE retention._covering_key_text(k) NOT IN (
            SELECT retention._covering_key_text(old) FROM retention._covering_key AS old);
    END IF;
END
$$;

-- The tables whose minimums or table holds pass on to what their rows own.
CREATE OR REPLACE FUNCTION retention._covering_tables()
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT m.target FROM retention._minimum AS m WHERE m.compiled -> 'children' IS DISTINCT FROM 'false'
        UNION SELECT h.target FROM retention._hold AS h WHERE h.kind IS NULL AND h.released_at IS NULL)
$$;

-- Whether something else does a lost key's work, or nothing passes through it any more.
CREATE OR REPLACE FUNCTION retention._is_spared(known retention._covering_key, child_table oid, parent_table oid)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN CASE WHEN known.kind IS NULL THEN known.source <> ALL (retention._covering_tables())
            ELSE retention._held_among(ARRAY[known.kind]) = '{}' END
        OR EXISTS (
            SELECT FROM retention._subject AS s
            WHERE s.kind = known.kind AND s.position > known.last_subject
                AND to_regclass(s.target) IN (child_table, retention._root(child_table)))
        OR EXISTS (
            SELECT FROM retention._link AS l
            WHERE l.match IS NOT NULL AND l.action = 'delete' AND l.holds
                AND retention._root(to_regclass(l.parent)) = retention._root(parent_table)
                AND to_regclass(l.child) IN (child_table, retention._root(child_table)));
END
$$;

-- The remembered keys of these tables, or of any, that are gone or own no more. One that was added again may have
-- another name, or else its columns may.
CREATE OR REPLACE FUNCTION retention._lost_keys(tables oid[] DEFAULT null)
RETURNS TABLE (known retention._covering_key, rel regclass)
LANGUAGE plpgsql STABLE
ROWS 1
SET jit = off
AS $$
DECLARE
    here text;
    parent oid;
BEGIN
    FOR known IN
        SELECT * FROM retention._covering_key AS k
        WHERE tables IS NULL OR k.child_oid = ANY (tables) OR k.child IN (SELECT unnest(tables)::regclass::text)
    LOOP
        here := coalesce(here, retention._database_identity());
        SELECT coalesce(max(c.oid) FILTER (WHERE c.oid = known.child_oid), to_regclass(known.child)),
            coalesce(max(c.oid) FILTER (WHERE c.oid = known.parent_oid), to_regclass(known.parent))
        INTO rel, parent FROM pg_class AS c WHERE known.home = here AND c.oid IN (known.child_oid, known.parent_oid);
        CONTINUE WHEN rel IS NULL OR rel <> ALL (tables) OR EXISTS (
            SELECT FROM pg_constraint AS c
            WHERE c.conrelid = rel AND c.contype = 'f'
                AND (retention._root(c.confrelid) = retention._root(parent) OR parent IS NULL)
                AND (c.conname = known.name::name OR (known.home = here AND c.conkey = known.column_numbers)
                    OR retention._column_names(c.conrelid, c.conkey) @> known.column_names)
                AND (NOT known.must_own OR c.confdeltype = 'c' OR retention._is_required_key(c.conrelid, c.conkey)
                    OR EXISTS (SELECT FROM retention._linked_keys() AS l WHERE l.key = c.oid AND l.action = 'delete')));
        CONTINUE WHEN retention._is_spared(known, rel, parent);
        RETURN NEXT;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._describe_lost_key(known retention._covering_key, rel regclass)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('foreign key "%s" of table %s was dropped or made optional, and %s reached rows through it',
        known.name, rel, coalesce('holds of kind "' || known.kind || '"', 'a minimum or a hold on ' || known.source))
$$;

CREATE OR REPLACE FUNCTION retention._assert_no_lost_key(tables oid[])
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    lost record;
BEGIN
    FOR lost IN SELECT * FROM retention._lost_keys(tables) LOOP
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = retention._describe_lost_key(lost.known, lost.rel),
            DETAIL = 'Those rows would now seem free, so nothing near them is removed.',
            HINT = format('Add the key again, or declare a subject or a link in its place. If the rows may go, '
                'call retention.forget_key(%L, %L, approval => ''REFERENCE'').', lost.rel, (lost.known).name);
    END LOOP;
END
$$;

-- For a tick or a purge: remembers the keys that migrations have added, and forgets what is no longer needed.
CREATE OR REPLACE FUNCTION retention._review_covering_keys()
RETURNS void
LANGUAGE plpgsql
SET jit = off
AS $$
BEGIN
    -- One statement has one snapshot, so it leaves alone the records of a hold that commits meanwhile.
    WITH present AS MATERIALIZED (
        SELECT k AS known, retention._covering_key_text(k) AS said FROM retention._covering_keys(
            retention._held_among(ARRAY(SELECT DISTINCT s.kind FROM retention._subject AS s)),
            retention._covering_tables()) AS k
    ), kept AS (
        SELECT DISTINCT ON (retention._covering_key_text(k)) k.record_id FROM retention._covering_key AS k
        WHERE retention._covering_key_text(k) IN (SELECT p.said FROM present AS p)
            OR k.record_id IN (SELECT (l.known).record_id FROM retention._lost_keys() AS l)
        ORDER BY retention._covering_key_text(k), k.last_subject
    ), forgotten AS (
        DELETE FROM retention._covering_key WHERE record_id IN (
            SELECT k.record_id FROM retention._covering_key AS k
            WHERE k.record_id NOT IN (SELECT * FROM kept) FOR UPDATE SKIP LOCKED)
    )
    INSERT INTO retention._covering_key SELECT (p.known).* FROM present AS p
    WHERE p.said NOT IN (SELECT retention._covering_key_text(k) FROM retention._covering_key AS k);
END
$$;

CREATE OR REPLACE FUNCTION retention._remember_keys_of_declaration()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF current_setting('pg_retention.is_copying', true) = 'on' OR retention._is_restoring() THEN
        RETURN NULL;
    ELSIF TG_TABLE_NAME = '_subject' THEN
        PERFORM retention._remember_keys(retention._held_among(ARRAY[to_jsonb(NEW) ->> 'kind']), '{}');
    ELSE
        PERFORM retention._remember_keys('{}', ARRAY[to_jsonb(NEW) ->> 'target']);
    END IF;
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER remember_keys AFTER INSERT ON retention._subject
FOR EACH ROW EXECUTE FUNCTION retention._remember_keys_of_declaration();
CREATE OR REPLACE TRIGGER remember_keys AFTER INSERT OR UPDATE OF target ON retention._minimum
FOR EACH ROW EXECUTE FUNCTION retention._remember_keys_of_declaration();
