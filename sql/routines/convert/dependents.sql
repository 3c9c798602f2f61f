-- What else refers to a table. All of it is bound to the table's OID, and so would stay with the first partition.

CREATE OR REPLACE FUNCTION retention._describe_dependent(classid oid, objid oid, part integer)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT coalesce((
        SELECT pg_describe_object('pg_class'::regclass, r.ev_class, 0) FROM pg_rewrite AS r
        WHERE classid = r.tableoid AND r.oid = objid AND r.rulename = '_RETURN'
    ), pg_describe_object(classid, objid, part))
$$;

CREATE OR REPLACE FUNCTION retention._incoming_keys(rel oid, author name)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_depend AS d JOIN pg_constraint AS k ON k.oid = d.objid AND k.confrelid = rel
        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = rel AND d.classid = 'pg_constraint'::regclass
    ) THEN
        RETURN '[]';
    END IF;
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'name', k.conname, 'child', c.oid::regclass::text, 'child_oid', c.oid::bigint,
            'is_ours', pg_has_role(author, c.relowner, 'USAGE'),
            'on_delete', meant.on_delete, 'link_action', meant.link_action, 'holds', meant.holds, 'owns', meant.owns,
            'is_recursive', meant.link_action IS NOT NULL AND coalesce(
                (SELECT (n.link).is_recursive FROM retention._keys_named_by_links() AS n WHERE n.key = k.oid), true),
            'has_match_link', EXISTS (
                SELECT FROM retention._link AS l WHERE l.parent_oid = rel AND l.child_oid = c.oid
                    AND l.match IS NOT NULL),
            'match', (
                SELECT string_agg(format('p.%I OPERATOR(%s.%s) c.%I',
                    pair.parent, o.oprnamespace::regnamespace, o.oprname, pair.child), ' AND ')
                FROM unnest(retention._column_names(rel, k.confkey), k.conpfeqop,
                    retention._column_names(c.oid, k.conkey)) AS pair (parent, equals, child)
                JOIN pg_operator AS o ON o.oid = pair.equals))
        FROM retention._keys(ARRAY[rel]) AS meant JOIN pg_constraint AS k ON k.oid = meant.key
        JOIN pg_class AS c ON c.oid = k.conrelid ORDER BY k.oid));
END
$$;

-- The views, SQL-standard routines and row policies of other tables that read it. Running a definition again
-- binds it to whichever table has the name.
CREATE OR REPLACE FUNCTION retention._reader_definitions(rel oid, author name)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        WITH dependent AS MATERIALIZED (
            SELECT DISTINCT d.classid, d.objid FROM pg_depend AS d
            WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = rel
        )
        SELECT jsonb_build_object(
            'name', retention._describe_dependent(r.classid, r.objid, 0), 'definition', r.definition,
            'relation', r.relation::regclass::text, 'owner', pg_get_userbyid(r.owner),
            'is_ours', pg_has_role(author, r.owner, 'USAGE'))
        FROM (
            SELECT d.*, v.oid AS relation, v.relowner AS owner,
                format('CREATE OR REPLACE VIEW %s%s AS %s', v.oid::regclass,
                    ' WITH (' || array_to_string(v.reloptions, ', ') || ')',
                    rtrim(pg_get_viewdef(v.oid), ';')) AS definition
            FROM dependent AS d JOIN pg_rewrite AS w ON (w.tableoid, w.oid) = (d.classid, d.objid)
            JOIN pg_class AS v ON v.oid = w.ev_class
            WHERE w.rulename = '_RETURN' AND v.relkind = 'v' AND v.relpersistence <> 't'
            UNION ALL
            SELECT d.*, NULL, f.proowner, pg_get_functiondef(f.oid)
            FROM dependent AS d JOIN pg_proc AS f ON (f.tableoid, f.oid) = (d.classid, d.objid)
            UNION ALL
            SELECT d.*, t.oid, t.relowner, concat(format('ALTER POLICY %I ON %s', p.polname, t.oid::regclass),
                ' USING (' || pg_get_expr(p.polqual, t.oid) || ')',
                ' WITH CHECK (' || pg_get_expr(p.polwithcheck, t.oid) || ')')
            FROM dependent AS d JOIN pg_policy AS p ON (p.tableoid, p.oid) = (d.classid, d.objid)
            JOIN pg_class AS t ON t.oid = p.polrelid
            WHERE t.oid <> rel
        ) AS r
        -- A query locks a view before the views under it, which are usually older.
        ORDER BY r.objid DESC));
END
$$;

CREATE OR REPLACE FUNCTION retention._publication_definitions(rel oid, author name)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'name', p.pubname, 'is_ours', pg_has_role(author, p.pubowner, 'USAGE'), 'via_root', p.pubviaroot,
            'is_listed', r.oid IS NOT NULL, 'filter', pg_get_expr(r.prqual, rel),
            'columns', retention._column_names(rel, r.prattrs::smallint[]),
            'has_partitioned', NOT p.pubviaroot AND EXISTS (
                SELECT FROM pg_partitioned_table AS t, retention._publications(ARRAY[t.partrelid]) AS other
                WHERE other.oid = p.oid))
        FROM retention._publications(ARRAY[rel]) AS p
        LEFT JOIN pg_publication_rel AS r ON r.prpubid = p.oid AND r.prrelid = rel ORDER BY p.oid));
END
$$;

-- Whatever depends on the table, its row type or an identity sequence, and is none of the kinds that are carried over.
CREATE OR REPLACE FUNCTION retention._objects_bound_to(rel oid)
RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        SELECT retention._describe_dependent(d.classid, d.objid, d.objsubid) FROM pg_depend AS d
        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = rel AND NOT CASE d.classid::regclass::text
            WHEN 'pg_rewrite' THEN EXISTS (
                SELECT FROM pg_rewrite AS w JOIN pg_class AS v ON v.oid = w.ev_class
                WHERE w.oid = d.objid AND w.rulename = '_RETURN' AND v.relkind = 'v' AND v.relpersistence <> 't')
            WHEN 'pg_constraint' THEN (
                SELECT rel IN (k.conrelid, k.confrelid) FROM pg_constraint AS k WHERE k.oid = d.objid)
            WHEN 'pg_trigger' THEN (SELECT g.tgrelid = rel OR g.tgisinternal FROM pg_trigger AS g WHERE g.oid = d.objid)
            WHEN 'pg_attrdef' THEN (SELECT a.adrelid = rel FROM pg_attrdef AS a WHERE a.oid = d.objid)
            ELSE d.classid = ANY (
                '{pg_class, pg_type, pg_proc, pg_policy, pg_statistic_ext, pg_publication_rel}'::regclass[])
        END
        UNION
        SELECT retention._describe_dependent(d.classid, d.objid, d.objsubid)
        FROM (
            SELECT t.tableoid, unnest(ARRAY[t.oid, t.typarray]) FROM pg_type AS t
            WHERE t.oid = (SELECT c.reltype FROM pg_class AS c WHERE c.oid = rel)
            UNION ALL
            SELECT s.classid, s.objid FROM pg_depend AS s JOIN pg_sequence AS q ON q.seqrelid = s.objid
            WHERE s.classid = 'pg_class'::regclass AND s.refclassid = s.classid AND s.refobjid = rel AND s.deptype = 'i'
        ) AS replaced (classid, objid)
        JOIN pg_depend AS d ON (d.refclassid, d.refobjid, d.deptype) = (replaced.classid, replaced.objid, 'n')
        ORDER BY 1);
END
$$;
