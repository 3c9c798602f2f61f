-- What the planner needs to know of the catalog, the declarations and the holds.

CREATE OR REPLACE FUNCTION retention._root(rel oid)
RETURNS oid
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(pg_partition_root(rel)::oid, rel)
$$;

-- Every relation between two tables, with a partition standing for its whole tree.
CREATE OR REPLACE FUNCTION retention._relations()
RETURNS TABLE (parent oid, child oid, owns boolean)
LANGUAGE plpgsql STABLE
ROWS 100
AS $$
BEGIN
    RETURN QUERY
    SELECT retention._root(k.confrelid), retention._root(k.conrelid), k.confdeltype = 'c'
    FROM pg_constraint AS k WHERE k.contype = 'f' AND k.conparentid = 0
    UNION ALL
    SELECT retention._root(p.oid), retention._root(c.oid), l.action = 'delete'
    FROM retention._link AS l,
        LATERAL (VALUES (to_regclass(l.parent)::oid), (l.parent_oid)) AS p (oid),
        LATERAL (VALUES (to_regclass(l.child)::oid), (l.child_oid)) AS c (oid)
    WHERE p.oid IS NOT NULL AND c.oid IS NOT NULL
    UNION ALL
    -- Tables that inherit share rows, so what reaches one reaches the other.
    SELECT pair.parent, pair.child, true
    FROM pg_inherits AS i, LATERAL (VALUES (i.inhparent, i.inhrelid), (i.inhrelid, i.inhparent)) AS pair (parent, child)
    WHERE pg_partition_root(i.inhparent) IS NULL;
END
$$;

-- `tables`, and all that can be reached from them by going from a source to the target beside it.
-- A recursive query would spend longer setting up its hash table.
CREATE OR REPLACE FUNCTION retention._closure(tables oid[], sources oid[], targets oid[])
RETURNS oid[]
LANGUAGE plpgsql IMMUTABLE
AS $$
DECLARE
    frontier oid[] := tables;
BEGIN
    WHILE frontier && sources LOOP
        frontier := ARRAY(
            SELECT e.target FROM unnest(sources, targets) AS e (source, target) WHERE e.source = ANY (frontier)
            EXCEPT SELECT unnest(tables));
        tables := tables || frontier;
    END LOOP;
    RETURN tables;
END
$$;

-- `tables` with their partitions and the tables that inherit from them, at any depth.
CREATE OR REPLACE FUNCTION retention._with_descendants(tables oid[])
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    frontier oid[] := tables;
BEGIN
    LOOP
        frontier := ARRAY(SELECT i.inhrelid FROM pg_inherits AS i WHERE i.inhparent = ANY (frontier));
        EXIT WHEN frontier = '{}';
        tables := tables || frontier;
    END LOOP;
    RETURN ARRAY(SELECT DISTINCT t.oid FROM unnest(tables) AS t (oid) ORDER BY 1);
END
$$;

-- The tables that a removal from `seed` could touch, all their owners, and all their partitions.
CREATE OR REPLACE FUNCTION retention._tables_around(seed oid)
RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    parents oid[];
    children oid[];
    owners oid[];
    owned oid[];
    touched oid[];
BEGIN
    SELECT array_agg(r.parent), array_agg(r.child),
        array_agg(r.parent) FILTER (WHERE r.owns), array_agg(r.child) FILTER (WHERE r.owns)
    INTO parents, children, owners, owned FROM retention._relations() AS r;
    touched := retention._closure(ARRAY[retention._root(seed)], owners, owned);
    touched := touched || ARRAY(
        SELECT e.child FROM unnest(parents, children) AS e (parent, child) WHERE e.parent = ANY (touched));
    RETURN retention._with_descendants(retention._closure(touched, owned, owners));
END
$$;

-- The type under any domain, and the schema of its operators.
CREATE OR REPLACE FUNCTION retention._type_facts(type_oid oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    base oid;
    is_required boolean;
BEGIN
    -- No built-in type is a domain worth looking under, and most columns have one.
    IF type_oid < 10000 THEN
        RETURN jsonb_build_object('type', format_type(type_oid, -1), 'operators', 'pg_catalog');
    END IF;
    SELECT t.typbasetype, t.typnotnull INTO base, is_required FROM pg_type AS t WHERE t.oid = type_oid;
    IF base <> 0 THEN
        RETURN retention._type_facts(base) || CASE WHEN is_required THEN jsonb '{"not_null": true}' ELSE '{}' END;
    END IF;
    RETURN jsonb_build_object('type', format_type(type_oid, -1), 'operators', coalesce((
        SELECT o.oprnamespace::regnamespace::text FROM pg_operator AS o
        WHERE o.oprname = '=' AND o.oprleft = type_oid AND o.oprright = type_oid ORDER BY o.oid LIMIT 1),
            'pg_catalog'));
END
$$;

CREATE OR REPLACE FUNCTION retention._table_facts(tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET jit = off
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_agg(jsonb_build_object(
            'oid', c.oid::bigint, 'name', c.oid::regclass::text, 'kind', c.relkind, 'root',
                retention._root(c.oid)::bigint,
            'parents', ARRAY(SELECT i.inhparent::bigint FROM pg_inherits AS i WHERE i.inhrelid = c.oid
                ORDER BY i.inhseqno),
            'rules', ARRAY(
                SELECT CASE r.ev_type WHEN '2' THEN 'UPDATE' ELSE 'DELETE' END FROM pg_rewrite AS r
                WHERE c.relhasrules AND r.ev_class = c.oid AND r.ev_type IN ('2', '4') ORDER BY 1),
            -- ROW, BEFORE and DELETE are bits 1, 2 and 8.
            'can_veto', c.relhastriggers AND (
                SELECT count(*) > 0 FROM pg_trigger AS g WHERE g.tgrelid = c.oid AND g.tgtype & 11 = 11),
            'has_triggers', c.relhastriggers AND (
                SELECT count(*) > 0 FROM pg_trigger AS g WHERE g.tgrelid = c.oid AND NOT g.tgisinternal),
            'primary_key', CASE WHEN NOT c.relispartition THEN coalesce((
                SELECT retention._column_names(c.oid, k.conkey) FROM pg_constraint AS k
                WHERE k.conrelid = c.oid AND k.contype = 'p'), '{}') END,
            'columns', CASE WHEN NOT c.relispartition THEN ARRAY(
                SELECT jsonb_build_object(
                    'name', a.attname, 'declared_type', format_type(a.atttypid, a.atttypmod), 'not_null', a.attnotnull,
                    'generated', a.attgenerated <> '' OR a.attidentity = 'a',
                    'collation', CASE WHEN a.attcollation NOT IN (0, 100) THEN a.attcollation::regcollation::text END
                ) || retention._type_facts(a.atttypid)
                FROM pg_attribute AS a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
                ORDER BY a.attnum) END
        ) ORDER BY c.oid), '[]')
        FROM pg_class AS c WHERE c.oid = ANY (tables) AND c.relkind IN ('r', 'p', 'f'));
END
$$;

CREATE OR REPLACE FUNCTION retention._column_names(rel oid, numbers smallint[])
RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT a.attname::text FROM pg_attribute AS a WHERE a.attrelid = rel AND a.attnum = n.number)
        FROM unnest(numbers) WITH ORDINALITY AS n (number, place) ORDER BY n.place);
END
$$;

-- The columns that a SET NULL or SET DEFAULT key writes. One partition can require what its parent does not.
CREATE OR REPLACE FUNCTION retention._unset_facts(child oid, numbers smallint[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        WITH RECURSIVE member (oid) AS (
            SELECT child
            UNION
            SELECT i.inhrelid FROM member AS m JOIN pg_inherits AS i ON i.inhparent = m.oid
            WHERE (SELECT c.relkind = 'p' FROM pg_class AS c WHERE c.oid = m.oid)
        )
        SELECT jsonb_agg(jsonb_build_object(
            'name', a.attname,
            'required', (
                SELECT bool_or((
                    SELECT x.attnotnull FROM pg_attribute AS x WHERE x.attrelid = m.oid AND x.attname = a.attname))
                FROM member AS m),
            'default', coalesce(
                (SELECT pg_get_expr(d.adbin, 0) FROM pg_attrdef AS d WHERE d.adrelid = child AND d.adnum = a.attnum),
                (SELECT pg_get_expr(y.typdefaultbin, 0) FROM pg_type AS y WHERE y.oid = a.atttypid))
        ) ORDER BY a.attnum)
        FROM pg_attribute AS a WHERE a.attrelid = child AND a.attnum = ANY (numbers));
END
$$;

CREATE OR REPLACE FUNCTION retention._key_facts(tables oid[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_agg(jsonb_build_object(
            'name', k.conname, 'parent', k.confrelid::bigint, 'child', k.conrelid::bigint, 'on_delete', k.confdeltype,
            'parent_columns', retention._column_names(k.confrelid, k.confkey),
            'child_columns', retention._column_names(k.conrelid, k.conkey),
            'unset', CASE WHEN k.confdeltype IN ('n', 'd')
                THEN retention._unset_facts(k.conrelid, coalesce(k.confdelsetcols, k.conkey)) END,
            'operators', ARRAY(
                SELECT (SELECT CASE WHEN o.oprnamespace = 'pg_catalog'::regnamespace THEN o.oprname::text
                               ELSE format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname) END
                        FROM pg_operator AS o WHERE o.oid = e.operator)
                FROM unnest(k.conpfeqop) WITH ORDINALITY AS e (operator, place) ORDER BY e.place)
        ) ORDER BY k.conname, k.oid), '[]')
        FROM pg_constraint AS k
        WHERE k.contype = 'f' AND k.conparentid = 0 AND k.confrelid IN (SELECT unnest(tables)));
END
$$;

-- What a stored name means now, and what it meant when it was declared.
CREATE OR REPLACE FUNCTION retention._binding(table_name text, declared oid, oids_are_ours boolean)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object(
        'name', table_name, 'oid', to_regclass(table_name)::oid::bigint,
        'declared_oid', CASE WHEN oids_are_ours THEN declared::bigint END)
$$;

CREATE OR REPLACE FUNCTION retention._policy_facts(policy retention._policy, terms jsonb, oids_are_ours boolean)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object(
        'name', policy.name, 'type', policy.type, 'compiled', policy.compiled,
        'table', retention._binding(policy.target, policy.target_oid, oids_are_ours),
        'author', policy.author, 'search_path', policy.search_path,
        'as_of', terms -> 'as_of', 'cutoff', terms -> 'cutoffs' -> policy.name,
        'keep_newest', terms -> 'newest' -> policy.name)
$$;

-- Everything about the tables around `seed`. With "any_hold" in `terms`, as if every kind were held.
CREATE OR REPLACE FUNCTION retention._surroundings(seed oid, terms jsonb, known_tables oid[] DEFAULT null)
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    tables constant oid[] := coalesce(known_tables, retention._tables_around(seed));
    names constant text[] := tables::regclass[]::text[];
    ours constant boolean := retention._oids_are_ours();
BEGIN
    RETURN (
        WITH subject AS (
            SELECT * FROM retention._subject AS s
            WHERE s.target IN (SELECT unnest(names)) OR s.target_oid IN (SELECT unnest(tables))
        ), link AS (
            SELECT * FROM retention._link AS l
                WHERE ARRAY[l.parent, l.child] && names OR ARRAY[l.parent_oid, l.child_oid] && tables
        ), policy AS (
            SELECT p AS stored, p.name, p.author FROM retention._policy AS p
            WHERE p.target IN (SELECT unnest(names)) OR p.target_oid IN (SELECT unnest(tables))
        ), author AS (
            SELECT r.oid, r.rolname, r.rolsuper, r.rolbypassrls FROM pg_roles AS r
            WHERE r.rolname = ANY (ARRAY(
                SELECT author FROM subject UNION SELECT author FROM link UNION SELECT author FROM policy
                UNION SELECT (terms ->> 'reader')::name))
        )
        SELECT jsonb_build_object(
            'tables', retention._table_facts(tables),
            'keys', retention._key_facts(tables),
            'subjects', ARRAY(
                SELECT jsonb_build_object('table', retention._binding(s.target, s.target_oid, ours),
                    'kind', s.kind, 'id', s.compiled, 'audit', s.audit, 'author', s.author)
                FROM subject AS s ORDER BY s.position),
            'links', ARRAY(
                SELECT jsonb_build_object(
                    'parent', retention._binding(l.parent, l.parent_oid, ours),
                    'child', retention._binding(l.child, l.child_oid, ours),
                    'action', l.action, 'foreign_key', l.foreign_key, 'match', l.compiled, 'author', l.author)
                FROM link AS l ORDER BY l.parent, l.child, l.foreign_key, l.match),
            -- Nothing has expired under a policy that may not act now, so its rows keep their parents.
            'policies', ARRAY(
                SELECT retention._policy_facts(p.stored, terms, ours) || CASE
                    WHEN terms -> 'waiting' ? p.name OR p.name IN (SELECT x.policy FROM retention._pause AS x)
                    THEN jsonb '{"cutoff": null}' ELSE '{}' END
                FROM policy AS p ORDER BY p.name),
            'held_kinds', ARRAY(
                SELECT DISTINCT s.kind FROM subject AS s
                WHERE terms ? 'any_hold'
                    OR (SELECT true FROM retention._binding_holds(terms) AS h WHERE h.kind = s.kind LIMIT 1)
                ORDER BY 1),
            'held_tables', ARRAY(
                SELECT DISTINCT retention._binding(h.target, h.target_oid, ours)
                    FROM retention._binding_holds(terms) AS h
                WHERE h.kind IS NULL AND (h.target = ANY (names) OR h.target_oid = ANY (tables)) ORDER BY 1),
            -- Membership passes on privileges, but not attributes.
            'rights', (
                SELECT coalesce(jsonb_object_agg(a.rolname, ARRAY(
                    SELECT b.rolname FROM author AS b
                    WHERE a.rolsuper
                        OR (pg_has_role(a.oid, b.oid, 'USAGE') AND NOT b.rolsuper AND a.rolbypassrls >= b.rolbypassrls)
                    ORDER BY 1)), '{}')
                FROM author AS a)));
END
$$;

-- `relation` narrows a policy to one of its table's partitions.
CREATE OR REPLACE FUNCTION retention._facts(policy retention._policy, terms jsonb, relation oid DEFAULT null)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    target constant oid := to_regclass(policy.target);
    author constant oid := to_regrole(quote_ident(policy.author));
BEGIN
    RETURN retention._surroundings(target, terms, retention._unrelated_partition(target, relation)) || jsonb_build_object(
        'relation', relation::bigint,
        'policy', retention._policy_facts(policy, terms, retention._oids_are_ours()) || jsonb_build_object(
            'is_operator', has_type_privilege(author, 'retention._level_operator'::regtype, 'USAGE') IS TRUE,
            'can_lock', has_any_column_privilege(author, target, 'UPDATE') IS TRUE));
END
$$;

-- How large a table and its partitions are. `files` changes when rows get new places, as in VACUUM FULL.
CREATE OR REPLACE FUNCTION retention._extent(rel oid)
RETURNS jsonb
LANGUAGE plpgsql
SET jit = off
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
AS $$
DECLARE
    members constant oid[] := retention._with_descendants(ARRAY[rel]);
BEGIN
    RETURN (
        WITH leaf AS MATERIALIZED (
            SELECT c.oid, c.relfilenode,
                coalesce(pg_relation_size(c.oid), 0) / current_setting('block_size')::integer AS blocks,
                -- Without statistics, guess narrow rows.
                CASE WHEN c.relpages > 0 AND c.reltuples > 0 THEN c.reltuples / c.relpages ELSE 100 END AS density
            FROM pg_class AS c WHERE c.oid = ANY (members) AND c.relkind = 'r'
        )
        SELECT jsonb_build_object(
            'tables', coalesce(array_agg(oid::bigint), '{}'),
            'files', md5(coalesce(string_agg(relfilenode::text, ',' ORDER BY oid) FILTER (WHERE blocks > 0), '')),
            'blocks', coalesce(array_agg(blocks), '{}'),
            'rows', coalesce(sum(blocks * density), 0),
            'rows_per_block', greatest(sum(blocks * density) / nullif(sum(blocks), 0), 10))
        FROM leaf);
END
$$;
