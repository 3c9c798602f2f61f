-- A migration that drops a foreign key takes the rows below it out of a hold's or a minimum's reach, and the catalog
-- keeps no trace of that. So the keys that they pass through are remembered, and nothing near a lost one is removed.

-- Where reach begins, other than at a subject: at a source under either of its names, and below a lost key.
CREATE OR REPLACE FUNCTION retention._other_starts(kinds text[], sources text[], near oid[])
RETURNS TABLE (kind text, source text, rel oid)
LANGUAGE plpgsql STABLE
ROWS 10
AS $$
BEGIN
    RETURN QUERY SELECT NULL::text, s.name, retention._root(to_regclass(s.name)) FROM unnest(sources) AS s (name);
    -- Under SERIALIZABLE, two calls that both read and add holds or records could fail each other.
    IF current_setting('transaction_isolation') = 'serializable' THEN
        RETURN;
    ELSIF sources <> '{}' AND retention._oids_are_ours() THEN
        RETURN QUERY
        SELECT NULL::text, t.name, retention._root(t.oid) FROM retention._covering_sources() AS t WHERE t.name = ANY (sources);
    END IF;
    RETURN QUERY
    SELECT (l.known).kind, (l.known).source, retention._root(l.rel)
    FROM retention._lost_keys(CASE WHEN near IS NOT NULL THEN retention._with_descendants(near) END) AS l
    WHERE (l.known).kind = ANY (kinds) OR (l.known).source = ANY (sources);
END
$$;

-- The position of the last subject that was declared. Only a later one can take a lost key's place.
CREATE OR REPLACE FUNCTION retention._newest_subject()
RETURNS bigint
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(max(s.position), 0) FROM retention._subject AS s WHERE s.position < 1e15
$$;

-- The keys through which holds of these kinds, and whatever covers these tables, reach other rows: all of them,
-- or those among `keys`.
CREATE OR REPLACE FUNCTION retention._covering_keys(kinds text[], sources text[], keys oid[] DEFAULT null)
RETURNS SETOF retention._covering_key
LANGUAGE plpgsql STABLE
SET jit = off
AS $$
DECLARE
    ours boolean;
    owners oid[];
    owned oid[];
    near oid[];
BEGIN
    IF kinds = '{}' AND sources = '{}' THEN
        RETURN;
    END IF;
    ours := retention._oids_are_ours();
    SELECT array_agg(r.parent) FILTER (WHERE r.owns), array_agg(r.child) FILTER (WHERE r.owns),
        -- Only what lies above a key decides whether it is reached.
        CASE WHEN keys IS NOT NULL THEN retention._closure(
            ARRAY(SELECT retention._root(c.conrelid) FROM pg_constraint AS c WHERE c.oid = ANY (keys)),
            array_agg(r.child), array_agg(r.parent)) END
    INTO owners, owned, near FROM retention._live_relations() AS r;
    RETURN QUERY
    WITH subject AS MATERIALIZED (
        SELECT s.kind, retention._root(unnest(ARRAY[to_regclass(s.target)::oid, CASE WHEN ours THEN s.target_oid END])) AS rel,
            s.id, s.declared
        FROM (
            SELECT *, true AS declared FROM retention._subject
            UNION ALL SELECT (d.subject).*, false FROM retention._derived_subjects(near) AS d WHERE d.problem IS NULL
        ) AS s WHERE kinds <> '{}' AND s.kind = ANY (kinds)
    ), reached AS MATERIALIZED (
        SELECT s.kind, s.source, unnest(retention._closure(array_agg(DISTINCT s.rel), owners, owned)) AS rel
        FROM (
            SELECT s.kind, NULL AS source, s.rel FROM subject AS s
            UNION ALL SELECT * FROM retention._other_starts(kinds, sources, near)
        ) AS s WHERE s.rel IS NOT NULL GROUP BY 1, 2
    ), key AS (
        SELECT r.kind, r.source, c.*, k.owns, retention._column_names(c.conrelid, c.conkey) AS names
        FROM retention._keys() AS k JOIN reached AS r ON r.rel = retention._root(k.parent)
        JOIN pg_constraint AS c ON c.oid = k.key WHERE k.holds AND (keys IS NULL OR k.key = ANY (keys))
    ), needed AS (
        SELECT k.*, named.is_declared IS NOT NULL AS is_subject FROM key AS k LEFT JOIN (
            SELECT n.oid, n.kind, bool_or(s.declared) AS is_declared FROM key AS n
            JOIN subject AS s ON s.kind = n.kind AND s.rel = retention._root(n.conrelid) AND s.id = ANY (n.names)
            GROUP BY 1, 2) AS named USING (oid, kind)
        -- A column that is a declared subject needs no key, and one that is a subject by its key need not be required.
        WHERE coalesce(NOT named.is_declared, k.owns)
    )
    SELECT gen_random_uuid(), k.kind, k.source, k.conname::text, k.conrelid::regclass::text, k.confrelid::regclass::text,
        k.names, k.must_own, (SELECT retention._newest_subject()),
        k.conrelid, k.confrelid, k.conkey, (SELECT retention._database_identity())
    FROM (
        SELECT n.kind, n.source, n.conname, n.conrelid, n.confrelid, n.names, n.conkey,
            NOT n.is_subject AND (n.confdeltype = 'c' OR retention._is_required_key(n.conrelid, n.conkey)) AS must_own
        FROM needed AS n
        UNION ALL
        -- A key on one partition gives all of them a subject, which is lost with the last partition that has it.
        SELECT n.kind, NULL, max(n.conname::text), retention._root(n.conrelid), n.confrelid, n.names, '{}', false
        FROM needed AS n WHERE n.is_subject AND retention._root(n.conrelid) <> n.conrelid GROUP BY 1, 4, 5, 6) AS k;
END
$$;

-- Equal for two records that say the same.
CREATE OR REPLACE FUNCTION retention._covering_key_text(known retention._covering_key)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT (to_jsonb(known) - '{record_id, last_subject}'::text[])::text
$$;

CREATE OR REPLACE FUNCTION retention._remember_keys(kinds text[], sources text[], keys oid[] DEFAULT null)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF (kinds = '{}' AND sources = '{}') OR NOT retention._has_application_keys() THEN
        RETURN;
    -- Under SERIALIZABLE, two holds that both read and add records could fail each other. A tick removes repeats.
    ELSIF retention._has_one_snapshot() THEN
        INSERT INTO retention._covering_key SELECT * FROM retention._covering_keys(kinds, sources, keys);
    ELSE
        INSERT INTO retention._covering_key SELECT k.* FROM retention._covering_keys(kinds, sources, keys) AS k
        WHERE retention._covering_key_text(k) NOT IN (
            SELECT retention._covering_key_text(old) FROM retention._covering_key AS old
            WHERE keys IS NULL OR old.child_oid IN (
                SELECT unnest(ARRAY[c.conrelid, retention._root(c.conrelid)]) FROM pg_constraint AS c WHERE c.oid = ANY (keys)));
    END IF;
END
$$;

-- The tables whose minimums or table holds pass on to what their rows own.
CREATE OR REPLACE FUNCTION retention._covering_sources()
RETURNS TABLE (name text, oid oid)
LANGUAGE sql STABLE
AS $$
    SELECT m.target, m.target_oid FROM retention._minimum AS m WHERE m.compiled -> 'children' IS DISTINCT FROM 'false'
    UNION SELECT h.target, h.target_oid FROM retention._hold AS h WHERE h.kind IS NULL AND h.released_at IS NULL
$$;

CREATE OR REPLACE FUNCTION retention._covering_tables()
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(SELECT DISTINCT t.name FROM retention._covering_sources() AS t)
$$;

CREATE OR REPLACE FUNCTION retention._held_kinds()
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT retention._held_among(ARRAY(SELECT DISTINCT s.kind FROM retention._subject AS s))
$$;

-- Whether any hold or minimum is in force. Most databases never had one, and are told without a query.
CREATE OR REPLACE FUNCTION retention._covers_anything()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF pg_relation_size('retention._hold') + pg_relation_size('retention._minimum') = 0 THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM retention._hold AS h WHERE h.released_at IS NULL) OR EXISTS (SELECT FROM retention._minimum);
END
$$;

CREATE OR REPLACE FUNCTION retention._remember_all_keys(keys oid[] DEFAULT null)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF retention._covers_anything() AND retention._has_application_keys() THEN
        PERFORM retention._remember_keys(retention._held_kinds(), retention._covering_tables(), keys);
    END IF;
END
$$;

-- Whether something else does a lost key's work, or nothing passes through it any more.
CREATE OR REPLACE FUNCTION retention._is_spared(known retention._covering_key, child_table oid, parents oid[])
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN CASE WHEN known.kind IS NOT NULL THEN retention._held_among(ARRAY[known.kind]) = '{}'
            ELSE known.source <> ALL (retention._covering_tables())
                AND NOT (retention._is_membership(known) AND known.source IN (SELECT m.target FROM retention._minimum AS m))
            END
        OR EXISTS (
            SELECT FROM retention._subject AS s
            WHERE s.kind = known.kind AND s.position > known.last_subject
                AND to_regclass(s.target) IN (child_table, retention._root(child_table)))
        OR EXISTS (
            SELECT FROM retention._link AS l
            WHERE l.match IS NOT NULL AND l.action = 'delete' AND l.holds
                AND to_regclass(l.child) IN (child_table, retention._root(child_table))
                AND retention._with_descendants(ARRAY[retention._root(to_regclass(l.parent))]) && parents);
END
$$;

-- The remembered keys of these tables, or of any, that are gone or own no more. One that was added again may have
-- another name, or else its columns may. A copy that has taken a table's name needs that table's keys too.
CREATE OR REPLACE FUNCTION retention._lost_keys(tables oid[] DEFAULT null)
RETURNS TABLE (known retention._covering_key, rel regclass)
LANGUAGE plpgsql STABLE
ROWS 1
SET jit = off
AS $$
DECLARE
    here text;
    parents oid[];
BEGIN
    FOR known IN
        SELECT * FROM retention._covering_key AS k
        WHERE tables IS NULL OR k.child_oid = ANY (tables) OR k.child IN (SELECT unnest(tables)::regclass::text)
    LOOP
        here := coalesce(here, retention._database_identity());
        parents := ARRAY(
            SELECT retention._root(c.oid) FROM pg_class AS c
            WHERE c.oid = ANY (ARRAY[to_regclass(known.parent), CASE known.home WHEN here THEN known.parent_oid END]));
        -- Its rows were dropped, and so own nothing.
        CONTINUE WHEN retention._is_inherited_link(known) AND parents = '{}';
        FOR rel IN
            SELECT t.oid FROM pg_class AS t
            WHERE t.oid = ANY (ARRAY[to_regclass(known.child), CASE known.home WHEN here THEN known.child_oid END])
                AND t.relkind IN ('r', 'p')
        LOOP
            CONTINUE WHEN rel <> ALL (tables);
            IF retention._is_membership(known) THEN
                CONTINUE WHEN EXISTS (
                    SELECT FROM pg_inherits AS i
                    WHERE i.inhrelid = rel AND NOT i.inhdetachpending AND retention._root(i.inhparent) = ANY (parents));
            ELSE
                CONTINUE WHEN EXISTS (
                    SELECT FROM pg_constraint AS c
                    -- A record without column numbers is of a key that any one partition may have.
                    WHERE c.conrelid = ANY (CASE known.column_numbers WHEN '{}' THEN retention._partition_tree(rel)
                        ELSE ARRAY[rel::oid] END) AND c.contype = 'f'
                        AND (retention._root(c.confrelid) = ANY (parents) OR parents = '{}')
                        AND (c.conname = known.name::name
                            OR (known.home, known.child_oid, known.column_numbers) = (here, c.conrelid, c.conkey)
                            OR retention._column_names(c.conrelid, c.conkey) @> known.column_names)
                        AND (NOT known.must_own OR c.confdeltype = 'c' OR retention._is_required_key(c.conrelid, c.conkey)
                            OR EXISTS (
                                SELECT FROM retention._linked_keys() AS l WHERE l.key = c.oid AND l.action = 'delete')));
            END IF;
            CONTINUE WHEN retention._is_spared(known, rel, parents);
            RETURN NEXT;
        END LOOP;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._describe_lost_key(known retention._covering_key, rel regclass)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN retention._is_membership(known) THEN format('table %s was detached from %s', rel, known.parent)
        WHEN retention._is_inherited_link(known)
            THEN format('table %s was detached from the parent of a link to %s', known.parent, rel)
        ELSE format('foreign key "%s" of table %s was dropped or made optional', known.name, rel) END
        || format(', and %s reached rows through it',
            coalesce('holds of kind "' || known.kind || '"', 'a minimum or a hold on ' || known.source))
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
            HINT = format('Put that back, or declare a subject or a link in its place. If the rows may go, '
                'call retention.forget_key(%L, %L, approval => ''REFERENCE'').', lost.rel, (lost.known).name);
    END LOOP;
END
$$;

-- Whether any relation starts at a table that a declaration or a hold names. If none does, nothing reaches a key.
CREATE OR REPLACE FUNCTION retention._names_any_parent()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(SELECT r.parent FROM retention._live_relations() AS r) && ARRAY(
        SELECT retention._root(unnest(ARRAY[to_regclass(t.name)::oid, t.oid])) FROM retention._followed_tables() AS t);
END
$$;

-- For a tick or a purge: remembers the keys that migrations have added, and forgets what is no longer needed.
CREATE OR REPLACE FUNCTION retention._review_covering_keys()
RETURNS void
LANGUAGE plpgsql
SET jit = off
AS $$
BEGIN
    -- The last statement is slow to plan, so it is spared where there is nothing to forget.
    IF NOT EXISTS (SELECT FROM retention._covering_key) THEN
        IF retention._covers_anything() AND retention._has_application_keys() AND retention._names_any_parent() THEN
            PERFORM retention._remember_all_keys();
        END IF;
        RETURN;
    END IF;
    -- One statement has one snapshot, so it leaves alone the records of a hold that commits meanwhile.
    WITH present AS MATERIALIZED (
        SELECT k AS known, retention._covering_key_text(k) AS said FROM retention._covering_keys(
            retention._held_kinds(), retention._covering_tables()) AS k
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

-- A restore keeps only the names in a record. The old record stays too, for a table that takes the old name.
CREATE OR REPLACE FUNCTION retention._rename_covering_keys()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    known retention._covering_key;
BEGIN
    FOR known IN
        SELECT * FROM retention._covering_key AS k
        WHERE (k.child <> k.child_oid::regclass::text OR k.parent <> k.parent_oid::regclass::text)
            AND k.home = (SELECT retention._database_identity())
    LOOP
        known.record_id := gen_random_uuid();
        known.child := coalesce(retention._new_name(known.child, known.child_oid), known.child);
        known.parent := coalesce(retention._new_name(known.parent, known.parent_oid), known.parent);
        INSERT INTO retention._covering_key SELECT known.* WHERE NOT EXISTS (
            SELECT FROM retention._covering_key AS k
            WHERE k.child = known.child AND retention._covering_key_text(k) = retention._covering_key_text(known));
    END LOOP;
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
    ELSIF TG_TABLE_NAME = '_minimum' THEN
        PERFORM retention._remember_keys('{}', ARRAY[to_jsonb(NEW) ->> 'target']);
    ELSIF NOT retention._has_event_triggers() THEN
        PERFORM retention._remember_all_keys();
    END IF;
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER remember_keys AFTER INSERT ON retention._subject
FOR EACH ROW EXECUTE FUNCTION retention._remember_keys_of_declaration();
CREATE OR REPLACE TRIGGER remember_keys AFTER INSERT OR UPDATE OF target ON retention._minimum
FOR EACH ROW EXECUTE FUNCTION retention._remember_keys_of_declaration();
CREATE OR REPLACE TRIGGER remember_keys AFTER INSERT ON retention._link
FOR EACH ROW EXECUTE FUNCTION retention._remember_keys_of_declaration();
