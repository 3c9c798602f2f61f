-- What a conversion needs to know of a table's own parts. The shapes are those of the planner's convert/facts.py.

-- The check constraint that proves the rows to fit the first partition. The indexes that we build begin the same.
CREATE OR REPLACE FUNCTION retention._conversion_mark()
RETURNS name
LANGUAGE sql IMMUTABLE
AS $$ SELECT name 'pg_retention_convert' $$;

-- The sequence that counts the rows which that constraint let pass, though they do not fit.
CREATE OR REPLACE FUNCTION retention._misfit_counter(rel oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('%s.%s_%s', c.relnamespace::regnamespace, retention._conversion_mark(),
        left(encode(sha256(retention._bytes(c.relname)), 'hex'), 12))
    FROM pg_class AS c WHERE c.oid = rel
$$;

CREATE OR REPLACE FUNCTION retention._has_misfits(facts jsonb, context jsonb)
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT EXISTS (
        SELECT FROM jsonb_to_record(facts -> 'counter') AS c (name text, "exists" boolean)
        WHERE CASE WHEN c."exists" THEN (
            SELECT retention._query(NULL::boolean, context, format('SELECT is_called FROM %s', c.name))) END)
$$;

-- It is read again while the table is locked, so its plans are kept.
CREATE OR REPLACE FUNCTION retention._conversion_facts(rel oid, clock text, author name)
RETURNS jsonb
LANGUAGE plpgsql STABLE
SET timezone = 'UTC'
SET datestyle = 'ISO, MDY'
SET intervalstyle = 'postgres'
SET extra_float_digits = 1
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    is_partitioned constant boolean := EXISTS (SELECT FROM pg_partitioned_table AS p WHERE p.partrelid = rel);
    key pg_attribute;
BEGIN
    SELECT * INTO key FROM pg_attribute AS a WHERE a.attrelid = rel AND a.attname = clock::name;
    RETURN jsonb_build_object(
        'template', retention._parent_template(rel, author)
            || jsonb_build_object('row_policies', retention._row_policies(rel)),
        'storage', CASE WHEN NOT is_partitioned THEN retention._sibling_template(rel) END,
        'is_partitioned', is_partitioned,
        'column', jsonb_build_object('name', key.attname, 'number', key.attnum, 'not_null', key.attnotnull),
        'traits', retention._unconvertible_traits(rel, key, author),
        'mark', retention._conversion_mark(),
        'counter', jsonb_build_object('name', retention._misfit_counter(rel),
            'exists', to_regclass(retention._misfit_counter(rel)) IS NOT NULL),
        'indexes', retention._index_definitions(rel, key.attnum),
        'constraints', retention._constraint_definitions(rel, author),
        'triggers', retention._trigger_definitions(rel),
        'sequences', retention._sequence_definitions(rel),
        'statistics', retention._statistics_definitions(rel),
        'comments', retention._comment_statements(rel),
        'incoming_keys', retention._incoming_keys(rel, author),
        'readers', retention._reader_definitions(rel, author),
        'publications', retention._publication_definitions(rel, author),
        'bound_objects', retention._objects_bound_to(rel));
END
$$;

-- Words that can follow the table's name, for each thing that rules a conversion out.
CREATE OR REPLACE FUNCTION retention._unconvertible_traits(rel oid, key pg_attribute, author name)
RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT array_remove(ARRAY[
            retention._unsupported_storage(ARRAY[rel]) ->> rel::text,
            CASE WHEN c.relispartition THEN 'is a partition of another table'
                WHEN retention._is_hypertable(rel) THEN 'is a hypertable, which takes a partition policy as it is'
                WHEN EXISTS (SELECT FROM pg_inherits AS i WHERE i.inhrelid = rel OR i.inhparent = rel)
                THEN 'takes part in inheritance' END,
            CASE WHEN c.relpersistence = 'u' THEN 'is unlogged, and new partitions are logged' END,
            CASE WHEN rel::regclass::text IN (SELECT t.name FROM retention._archive_table AS t) THEN 'is an archive' END,
            CASE WHEN c.reloftype <> 0 THEN 'is a typed table' END,
            CASE WHEN key.attgenerated <> ''
                THEN format('generates %I, which a partition key cannot be', key.attname) END,
            CASE WHEN EXISTS (SELECT FROM pg_depend AS d WHERE (d.classid, d.objid, d.deptype) = (c.tableoid, rel, 'e'))
                THEN 'belongs to an extension' END,
            CASE WHEN EXISTS (SELECT FROM pg_seclabel AS l WHERE (l.classoid, l.objoid) = (c.tableoid, rel))
                THEN 'has security labels, which new partitions would lack' END,
            CASE WHEN EXISTS (SELECT FROM pg_subscription_rel AS s WHERE s.srrelid = rel)
                THEN 'is filled by a subscription, which would pass over the new table' END,
            CASE WHEN NOT (has_schema_privilege(author, c.relnamespace, 'CREATE')
                AND (has_schema_privilege(c.relowner, c.relnamespace, 'CREATE') OR retention._is_superuser(author)))
                THEN 'is in a schema where its owner lacks the privilege CREATE' END
        ], NULL)
        FROM pg_class AS c WHERE c.oid = rel);
END
$$;

CREATE OR REPLACE FUNCTION retention._index_definitions(rel oid, key smallint)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'oid', c.oid::bigint, 'name', c.relname, 'is_valid', i.indisvalid, 'is_unique', i.indisunique,
            'is_deferrable', NOT i.indimmediate, 'is_replica_identity', i.indisreplident,
            'has_key', key = ANY ((i.indkey::smallint[])[0:i.indnkeyatts - 1]),
            'using', substring(pg_get_indexdef(c.oid) FROM '^(?:[^" ]+| (?!USING )|"[^"]*")* (USING .*)$'),
            'tablespace', (SELECT s.spcname FROM pg_tablespace AS s WHERE s.oid = c.reltablespace),
            'kind', k.contype, 'constraint', pg_get_constraintdef(k.oid),
            'needed_by', ARRAY(
                SELECT DISTINCT retention._describe_dependent(d.classid, d.objid, d.objsubid) FROM pg_depend AS d
                WHERE (d.refclassid, d.refobjid, d.deptype) = (k.tableoid, k.oid, 'n')),
            'taken', retention._names_like(c.relname, c.relnamespace))
        FROM pg_index AS i JOIN pg_class AS c ON c.oid = i.indexrelid
        LEFT JOIN pg_constraint AS k ON k.conrelid = rel AND k.conindid = c.oid AND k.contype IN ('p', 'u', 'x')
        WHERE i.indrelid = rel ORDER BY c.oid));
END
$$;

-- The table's name, if the role may lock it. PostgreSQL otherwise takes that lock when a statement needs it.
CREATE OR REPLACE FUNCTION retention._lockable(rel oid, author name)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN has_table_privilege(author, rel, 'UPDATE, DELETE, TRUNCATE') THEN rel::regclass::text END
$$;

-- Check constraints, foreign keys to other tables, and (from PostgreSQL 18) not-null constraints.
CREATE OR REPLACE FUNCTION retention._constraint_definitions(rel oid, author name)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'name', k.conname, 'kind', k.contype, 'definition', pg_get_constraintdef(k.oid),
            'is_valid', k.convalidated, 'is_inherited', k.contype = 'f' OR NOT k.connoinherit,
            'locks', retention._lockable(nullif(k.confrelid, 0), author))
        FROM pg_constraint AS k
        WHERE k.conrelid = rel AND k.contype IN ('c', 'f', 'n') AND k.conparentid = 0 AND k.confrelid <> rel
        ORDER BY k.oid));
END
$$;

CREATE OR REPLACE FUNCTION retention._trigger_definitions(rel oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'name', g.tgname, 'definition', pg_get_triggerdef(g.oid), 'enabled', g.tgenabled,
            -- ROW, BEFORE and INSERT are bits 1, 2 and 4.
            'has_row_transitions', g.tgtype & 1 = 1 AND coalesce(g.tgoldtable, g.tgnewtable) IS NOT NULL,
            'before_insert', CASE WHEN g.tgtype & 7 = 7 AND g.tgenabled <> 'D' THEN f.prosrc END,
            'arguments', coalesce(retention._trigger_arguments(g.tgargs), '{}'))
        FROM pg_trigger AS g JOIN pg_proc AS f ON f.oid = g.tgfoid
        WHERE g.tgrelid = rel AND NOT g.tgisinternal AND f.pronamespace <> 'retention'::regnamespace ORDER BY g.oid));
END
$$;

-- The sequences of serial and identity columns.
CREATE OR REPLACE FUNCTION retention._sequence_definitions(rel oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'oid', s.seqrelid::bigint, 'name', s.seqrelid::regclass::text, 'column', a.attname,
            'identity', CASE WHEN d.deptype = 'i' THEN a.attidentity END,
            'options', format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %s', s.seqincrement, s.seqmin,
                s.seqmax, s.seqstart, s.seqcache, CASE WHEN s.seqcycle THEN 'CYCLE' ELSE 'NO CYCLE' END),
            'grants', retention._table_grants(s.seqrelid),
            'default_grantees', (
                SELECT jsonb_agg(DISTINCT (SELECT r.rolname FROM pg_roles AS r WHERE r.oid = granted.grantee))
                FROM pg_default_acl AS x, aclexplode(x.defaclacl) AS granted WHERE x.defaclobjtype = 'S'))
        FROM pg_depend AS d JOIN pg_sequence AS s ON s.seqrelid = d.objid
        JOIN pg_attribute AS a ON a.attrelid = rel AND a.attnum = d.refobjsubid
        WHERE d.classid = 'pg_class'::regclass AND d.refclassid = d.classid AND d.refobjid = rel ORDER BY s.seqrelid));
END
$$;

CREATE OR REPLACE FUNCTION retention._statistics_definitions(rel oid)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN jsonb_build_object(
        'objects', ARRAY(
            SELECT jsonb_build_object(
                'name', (pg_identify_object(s.tableoid, s.oid, 0)).identity, 'bare_name', s.stxname,
                'definition', pg_get_statisticsobjdef(s.oid), 'owner', pg_get_userbyid(s.stxowner))
            FROM pg_statistic_ext AS s WHERE s.stxrelid = rel ORDER BY s.oid),
        'targets', (
            SELECT coalesce(jsonb_object_agg(a.attname, a.attstattarget), '{}') FROM pg_attribute AS a
            WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped AND a.attstattarget >= 0));
END
$$;

-- They name each object as it is called now, which is what its successor will be called.
CREATE OR REPLACE FUNCTION retention._comment_statements(rel oid)
RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('COMMENT ON %s %s IS %L',
            upper(regexp_replace(o.type, '^(table|index) (?=c)| object$', '')), o.identity, c.description)
        FROM (
            SELECT 'pg_class'::regclass::oid, rel
            UNION
            SELECT d.classid, d.objid FROM pg_depend AS d
            WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = rel AND d.deptype IN ('a', 'i')
                AND d.classid NOT IN ('pg_type'::regclass, 'pg_class'::regclass)
                -- A key from the table to itself has no successor.
                AND NOT EXISTS (
                    SELECT FROM pg_constraint AS k WHERE (k.tableoid, k.oid, k.confrelid) = (d.classid, d.objid, rel))
            UNION
            SELECT i.classid, i.objid FROM pg_depend AS i JOIN pg_sequence AS s ON s.seqrelid = i.objid
            WHERE i.classid = 'pg_class'::regclass AND i.refclassid = i.classid AND i.refobjid = rel
            UNION
            SELECT 'pg_class'::regclass, i.indexrelid FROM pg_index AS i WHERE i.indrelid = rel AND i.indisvalid
        ) AS part (classid, objid)
        JOIN pg_description AS c ON (c.classoid, c.objoid) = (part.classid, part.objid),
            pg_identify_object(c.classoid, c.objoid, c.objsubid) AS o
        ORDER BY 1);
END
$$;
