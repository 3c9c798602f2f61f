-- DDL that would take covered rows away from their hold: dropping their table, detaching their partition, or
-- dropping the column by which the hold finds them.
--
-- Before a command PostgreSQL does not say which tables it is about, and after it their rows are gone. So the
-- guarded tables that its text mentions are checked before, and it is refused after if it did that to one of them.

-- The guarded tables that go with an extension which the command mentions. Members need no CASCADE.
CREATE OR REPLACE FUNCTION retention._members_at_risk(tag text, command text)
RETURNS SETOF regclass
LANGUAGE sql STABLE
AS $$
    SELECT g.tgrelid FROM pg_extension AS e
    JOIN pg_depend AS d ON d.refclassid = 'pg_extension'::regclass AND d.refobjid = e.oid
        AND d.classid = 'pg_class'::regclass AND d.deptype = 'e'
    JOIN pg_trigger AS g ON g.tgname = 'pg_retention_guard_truncate'
        AND (g.tgrelid = d.objid OR d.objid IN (SELECT pg_partition_ancestors(g.tgrelid)::oid))
    WHERE tag = 'DROP EXTENSION' AND e.extname <> 'pg_retention' AND retention._mentions(command, e.extname)
$$;

-- The guarded tables that a command could drop, detach or take a column from.
CREATE OR REPLACE FUNCTION retention._tables_at_risk(tag text, command text)
RETURNS SETOF regclass
LANGUAGE sql STABLE
AS $$
    SELECT c.oid FROM pg_trigger AS g JOIN pg_class AS c ON c.oid = g.tgrelid
    JOIN pg_namespace AS n ON n.oid = c.relnamespace
    WHERE g.tgname = 'pg_retention_guard_truncate'
        AND (tag <> 'ALTER TABLE'
            OR command ~* '\m(detach|drop(?!\s+(default|not|constraint|identity|expression)\M))\M')
        AND (tag <> 'ALTER TABLE' OR c.relispartition OR command ~* '\mdrop\M')
        AND (tag = 'DROP OWNED'
            OR retention._mentions(command, CASE tag WHEN 'DROP SCHEMA' THEN n.nspname ELSE c.relname END))
$$;

-- Those that CASCADE could drop or take a column from, along with a type, a collation or a function that they use.
CREATE OR REPLACE FUNCTION retention._tables_at_indirect_risk(tag text, command text)
RETURNS SETOF regclass
LANGUAGE sql STABLE
AS $$
    SELECT g.tgrelid FROM pg_trigger AS g
    WHERE g.tgname = 'pg_retention_guard_truncate' AND tag <> 'ALTER TABLE' AND command ~* '\mcascade\M'
        AND NOT (tag = 'DROP EXTENSION' AND command ~* '\m(pg_retention|plpython3u)\M')
        AND (EXISTS (SELECT FROM pg_attribute AS a WHERE a.attrelid = g.tgrelid AND a.attgenerated <> '') OR EXISTS (
            SELECT FROM pg_depend AS d
            WHERE d.classid = 'pg_class'::regclass AND d.objid = g.tgrelid AND d.refclassid <> 'pg_namespace'::regclass))
$$;

CREATE OR REPLACE FUNCTION retention._may_have_covered_rows(rel regclass)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    checked retention._guard_check;
BEGIN
    checked := retention._usable_check(retention._root(rel),
        (SELECT g.author FROM retention._guarded_tables() AS g WHERE g.rel = retention._root($1)), must_renew => false);
    IF NOT checked.binds_always AND retention._held_among(checked.kinds) = '{}' THEN
        RETURN false;
    END IF;
    RETURN checked.plan IS NULL OR checked.new_reasons IS NOT NULL OR retention._has_one_snapshot()
        OR retention._has_covered_rows(rel, checked);
EXCEPTION WHEN data_exception OR cardinality_violation OR raise_exception THEN
    -- An expression that fails on some row must not stop a command that takes nothing.
    RETURN true;
END
$$;

CREATE OR REPLACE FUNCTION retention._note_tables_at_risk(tag text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    command constant text := retention._ddl_text();
    call_stack text;
    rel regclass;
    covered jsonb := '[]';
BEGIN
    -- The stack shows a drop of our own, which has been judged already.
    GET DIAGNOSTICS call_stack = PG_CONTEXT;
    FOR rel IN
        SELECT t.rel FROM (
            SELECT retention._tables_at_risk(tag, command) UNION SELECT retention._tables_at_indirect_risk(tag, command)
            UNION SELECT retention._members_at_risk(tag, command)
        ) AS t (rel) WHERE call_stack !~ 'retention\._as_author\('
    LOOP
        PERFORM retention._pass_guard_gate();
        CONTINUE WHEN NOT retention._may_have_covered_rows(rel);
        -- This form commits halfway, so it cannot be refused afterwards.
        IF (SELECT c.relname FROM pg_class AS c WHERE c.oid = rel) IN (
            SELECT (parse_ident(m[1]))[cardinality(parse_ident(m[1]))]::name
            FROM regexp_matches(command, 'detach\s+partition\s+((?:"[^"]*"|[\w.$])+)\s+concurrently', 'gi') AS m
        ) THEN
            PERFORM retention._refuse_ddl(format('partition %s cannot be detached', rel), NULL);
        END IF;
        covered := covered || jsonb_build_object(
            'rel', rel::oid::bigint, 'name', rel::text, 'root', retention._root(rel)::bigint,
            'columns', ARRAY(
                SELECT n.column_number FROM retention._guard_name AS n
                WHERE n.table_oid = rel AND n.present_column <> ''));
    END LOOP;
    PERFORM set_config('pg_retention.tables_at_risk', covered::text, true);
    PERFORM retention._note_keys_at_risk(tag, command)
    WHERE call_stack !~ 'retention\._as_author\(' AND NOT retention._is_restoring();
END
$$;

CREATE OR REPLACE FUNCTION retention._refuse_loss_by_ddl()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    covered constant jsonb := nullif(current_setting('pg_retention.tables_at_risk', true), '');
    before record;
    lost_column text;
BEGIN
    FOR before IN SELECT * FROM jsonb_to_recordset(covered) AS c (rel oid, name text, root oid, columns smallint[]) LOOP
        IF NOT EXISTS (SELECT FROM pg_class AS c WHERE c.oid = before.rel) THEN
            PERFORM retention._refuse_ddl(format('table %s cannot be dropped', before.name), NULL);
        ELSIF before.root <> before.rel AND before.root NOT IN (SELECT pg_partition_ancestors(before.rel)::oid) THEN
            PERFORM retention._refuse_ddl(format('partition %s cannot be detached', before.name), NULL);
        END IF;
        SELECT n.present_column INTO lost_column FROM retention._guard_name AS n
        JOIN retention._subject AS s ON s.target = n.declared_table AND s.compiled -> 'columns' ? n.declared_column
        WHERE n.table_oid = before.rel AND n.column_number = ANY (before.columns)
            AND retention._present_column(n) IS NULL AND retention._held_among(ARRAY[s.kind]) <> '{}'
            AND NOT EXISTS (
                SELECT FROM retention._subject AS later
                WHERE to_regclass(later.target) = before.rel AND later.kind = s.kind AND later.position > s.position);
        IF FOUND THEN
            PERFORM retention._refuse_ddl(format('column "%s" of table %s cannot be dropped', lost_column, before.name),
                'Holds find rows by it. First declare the column that replaces it, with retention.set_subject().');
        END IF;
        SELECT n.present_column INTO lost_column FROM retention._guard_name AS n
        JOIN retention._minimum AS m
            ON m.target = n.declared_table AND n.declared_column = ANY (retention._columns_of_minimum(m.compiled))
        WHERE n.table_oid = before.rel AND n.column_number = ANY (before.columns)
            AND retention._present_column(n) IS NULL;
        IF FOUND THEN
            PERFORM retention._refuse_ddl(format('column "%s" of table %s cannot be dropped', lost_column, before.name),
                'A minimum reads it. First declare that again without it, with retention.set_minimum().');
        END IF;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION retention._refuse_ddl(what text, advice text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE restrict_violation USING
        MESSAGE = what || CASE WHEN retention._has_one_snapshot()
            THEN ', since it could have' ELSE ', since it has' END || ' rows that are on hold or under a minimum',
        HINT = coalesce(advice,
            CASE WHEN retention._has_one_snapshot() THEN 'Run the command under READ COMMITTED.' END,
            'Keep it until they are free, or remove its guard with retention.unguard().');
END
$$;
