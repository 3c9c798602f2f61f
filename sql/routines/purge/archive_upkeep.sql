-- The columns, privileges and indexes that an archive table should have.

CREATE OR REPLACE FUNCTION retention._columns_are_in_step(stored retention._archive_table, archive oid, source oid)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM retention._archive_pairs(stored, archive, source) AS p
        WHERE (p.name, p.type) IS DISTINCT FROM (p.kept_as, p.kept_type));
END
$$;

-- Changes a column's type in place, but only if every value could be changed back. Says whether it did.
CREATE OR REPLACE FUNCTION retention._convert_column(
    archive regclass, author name, column_name text, old_type text, new_type text, collate_as text
)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    converted constant text := format('%I::text::%s', column_name, new_type);
BEGIN
    PERFORM retention._archive_command(author, format('LOCK TABLE %s', archive));
    IF retention._query(NULL::boolean, jsonb_build_object('role', author, 'search_path', 'pg_catalog, pg_temp'), format(
        'SELECT EXISTS (SELECT FROM %s WHERE %s::text::%s::text COLLATE "C" IS DISTINCT FROM %I::text)',
        archive, converted, old_type, column_name)) THEN
        RETURN false;
    END IF;
    PERFORM retention._archive_command(author,
        format('ALTER TABLE %s ALTER %I TYPE %s%s USING %s', archive, column_name, new_type, collate_as, converted));
    RETURN true;
-- undefined_object means that an index on the column has no operator class for the new type.
EXCEPTION WHEN data_exception OR undefined_object OR integrity_constraint_violation THEN
    RETURN false;
END
$$;

-- Adds, renames and retypes columns as the source has, and drops none. Returns the new list of columns.
CREATE OR REPLACE FUNCTION retention._follow_columns(
    stored retention._archive_table, archive regclass, source oid, author name
)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    columns retention._archive_column[] := ARRAY(SELECT c FROM retention._archive_columns(stored, source) AS c);
    pair record;
    own integer;
    occupant integer;
    spare text;
BEGIN
    FOR pair IN SELECT * FROM retention._archive_pairs(stored, archive, source) LOOP
        own := (SELECT n FROM generate_subscripts(columns, 1) AS n
            WHERE (columns[n]).number = pair.number AND NOT (columns[n]).is_retired);
        IF pair.kept_as IS NULL AND own IS NOT NULL THEN
            -- Someone has dropped it from the archive.
            columns := columns[:own - 1] || columns[own + 1:];
            own := NULL;
        ELSIF (pair.kept_type <> pair.type) IS TRUE AND NOT retention._convert_column(
            archive, author, (columns[own]).name, pair.kept_type, pair.type, pair.collate_as) THEN
            columns[own].is_retired := true;
            own := NULL;
        END IF;
        CONTINUE WHEN (columns[own]).name = pair.name;
        occupant := (SELECT n FROM generate_subscripts(columns, 1) AS n WHERE (columns[n]).name = pair.name);
        IF occupant IS NOT NULL THEN
            spare := retention._unused_name(pair.name || '_old', ARRAY(
                SELECT a.attname::text FROM pg_attribute AS a WHERE a.attrelid IN (archive, source)));
            PERFORM retention._archive_command(author, format('ALTER TABLE %s RENAME %I TO %I', archive, pair.name, spare));
            columns[occupant].name := spare;
        END IF;
        IF own IS NULL THEN
            PERFORM retention._archive_command(author,
                format('ALTER TABLE %s ADD %I %s%s', archive, pair.name, pair.type, pair.collate_as));
            columns := columns || ROW(pair.name, pair.name, pair.number,
                coalesce(pair.slot, (SELECT max(c.slot) + 1 FROM unnest(columns) AS c), 1), false,
                CASE WHEN pair.slot IS NULL THEN now() END
            )::retention._archive_column;
        ELSE
            PERFORM retention._archive_command(author,
                format('ALTER TABLE %s RENAME %I TO %I', archive, (columns[own]).name, pair.name));
            columns[own].name := pair.name;
        END IF;
    END LOOP;
    RETURN to_jsonb(columns);
END
$$;

-- The commands that make an archive no easier to read than its source. The source's owner, who may have to dump
-- it, and operators, whose holds and erasures have to reach it, are given what they may do to the source.
CREATE OR REPLACE FUNCTION retention._archive_rights(archive regclass, source oid)
RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        WITH granted AS (
            SELECT x.grantee, x.privilege_type FROM pg_class AS c, aclexplode(c.relacl) AS x
            WHERE c.oid = archive AND x.grantee <> c.relowner
        )
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', archive,
            CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END)
        FROM granted AS g
        WHERE NOT CASE g.grantee WHEN 0 THEN has_table_privilege('public', source, 'SELECT')
            ELSE has_table_privilege(g.grantee, source, 'SELECT') END
        UNION ALL
        SELECT format('GRANT %s ON %s TO %s', p.name, archive, r.oid::regrole)
        FROM (
            SELECT c.relowner FROM pg_class AS c WHERE c.oid = source
            UNION
            SELECT (aclexplode(y.typacl)).grantee FROM pg_type AS y WHERE y.oid = 'retention._level_operator'::regtype
            UNION
            SELECT to_regrole(quote_ident(s.author)) FROM retention._subject AS s
        ) AS r (oid), unnest('{SELECT, INSERT, UPDATE, DELETE}'::text[]) AS p (name)
        WHERE CASE WHEN r.oid <> 0 THEN has_table_privilege(r.oid, source, 'SELECT')
            AND has_table_privilege(r.oid, source, CASE p.name WHEN 'SELECT' THEN 'SELECT' ELSE 'UPDATE, DELETE' END)
            AND NOT has_table_privilege(r.oid, archive, p.name) END
        UNION ALL
        -- With no policy of its own, row security shows an archive only to its owner.
        SELECT format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', archive) FROM pg_class AS s, pg_class AS a
        WHERE s.oid = source AND a.oid = archive AND s.relrowsecurity AND NOT a.relrowsecurity);
END
$$;

-- Remembers which columns are subjects' ids. Once the source has dropped one, nothing else would tell.
CREATE OR REPLACE FUNCTION retention._note_subjects(policy_name text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    sources constant oid[] := ARRAY(SELECT t.source_oid FROM retention._archive_table AS t WHERE t.policy = policy_name);
BEGIN
    WITH subject AS MATERIALIZED (
        SELECT retention._root(to_regclass(s.target)) AS source, s.compiled ->> 'column' AS name, s.kind, s.audit
        FROM (SELECT * FROM retention._subject UNION ALL SELECT (d.subject).* FROM retention._derived_subjects(sources) AS d) AS s
    ), missing AS (
        SELECT t.name, jsonb_agg(e.entry) AS entries
        FROM retention._archive_table AS t JOIN subject AS s ON s.source = t.source_oid,
            jsonb_to_recordset(t.columns) AS c (source text, slot integer),
            jsonb_build_object('slot', c.slot, 'kind', s.kind, 'audit', s.audit) AS e (entry)
        WHERE t.policy = policy_name AND c.source = s.name AND NOT t.subjects @> jsonb_build_array(e.entry) GROUP BY 1
    )
    UPDATE retention._archive_table AS t SET subjects = t.subjects || m.entries FROM missing AS m WHERE m.name = t.name;
END
$$;

-- What its expiry needs in order not to read it whole: indexes on the time, on each key to another archive, and on
-- what the keys of other archives refer to.
CREATE OR REPLACE FUNCTION retention._archive_indexes(stored retention._archive_table, archive regclass)
RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('CREATE INDEX ON %s (%I)', archive, a.attname) FROM pg_attribute AS a
        WHERE a.attrelid = archive AND ((a.attname = 'retention_archived_at' AND stored.keep IS NOT NULL) OR a.attname::text IN (
                SELECT (retention._column_names(k.conrelid, k.conkey))[cardinality(k.conkey)] FROM pg_constraint AS k
                JOIN retention._archive_table AS parent ON parent.source_oid = retention._root(k.confrelid)
                WHERE k.conrelid = stored.source_oid AND k.contype = 'f' AND stored.action = 'delete'
                    AND (parent.policy, parent.action) = (stored.policy, 'delete') AND stored.keep IS NOT NULL
                UNION ALL
                SELECT (retention._column_names(k.confrelid, k.confkey))[cardinality(k.confkey)] FROM pg_constraint AS k
                JOIN retention._archive_table AS child ON child.source_oid = k.conrelid AND child.keep IS NOT NULL
                WHERE k.confrelid = stored.source_oid AND k.contype = 'f' AND stored.action = 'delete'))
            AND NOT EXISTS (SELECT FROM pg_index AS i WHERE i.indrelid = archive AND i.indkey[0] = a.attnum));
END
$$;
