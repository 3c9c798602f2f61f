-- Passing all that was declared of a table on to the table that has taken its name and its rows.

-- Every column in which a declaration keeps the OID of its table. A new kind of declaration adds a line here.
CREATE OR REPLACE FUNCTION retention._table_bindings()
RETURNS TABLE (declarations text, oid_column text)
LANGUAGE sql IMMUTABLE
AS $$
    VALUES
        ('_policy', 'target_oid'),
        ('_subject', 'target_oid'),
        ('_link', 'parent_oid'),
        ('_link', 'child_oid'),
        ('_hold', 'target_oid'),
        ('_archive_table', 'source_oid'),
        ('_archive_table', 'table_oid'),
        ('_covering_key', 'child_oid'),
        ('_covering_key', 'parent_oid'),
        ('_erasure_rule', 'target_oid'),
        ('_minimum', 'target_oid')
$$;

-- The caller has closed the gate, and has `old` locked.
CREATE OR REPLACE FUNCTION retention._rebind_table(old oid, new oid)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    binding record;
BEGIN
    PERFORM retention._renumber_archived_columns(old, new);
    FOR binding IN SELECT * FROM retention._table_bindings() LOOP
        EXECUTE format('UPDATE retention.%I SET %2$I = $2 WHERE %2$I = $1', binding.declarations, binding.oid_column)
        USING old, new;
    END LOOP;
    PERFORM retention._rebind_guards(old, new) WHERE EXISTS (SELECT FROM retention._guard_triggers());
    PERFORM retention._note_renames();
END
$$;

-- An archive follows its source's columns by number, and the new table has no gaps where columns were dropped.
CREATE OR REPLACE FUNCTION retention._renumber_archived_columns(old oid, new oid)
RETURNS void
LANGUAGE sql
AS $$
    UPDATE retention._archive_table AS t SET columns = to_jsonb(ARRAY(
        SELECT c.kept || jsonb_build_object('number', (
            SELECT successor.attnum FROM pg_attribute AS a JOIN pg_attribute AS successor USING (attname)
            WHERE a.attrelid = old AND a.attnum = (c.kept ->> 'number')::smallint AND successor.attrelid = new))
        FROM jsonb_array_elements(t.columns) WITH ORDINALITY AS c (kept, place) ORDER BY c.place))
    WHERE t.source_oid = old
$$;

-- The triggers are a guard's only record. Every partition needs them, and the parent's say what was asked for.
CREATE OR REPLACE FUNCTION retention._rebind_guards(old oid, new oid)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    placed record;
BEGIN
    FOR placed IN SELECT * FROM retention._guard_triggers() AS g WHERE g.rel = old LOOP
        PERFORM retention._put_guard_trigger(t.rel, placed.name, placed.author, placed.is_asked AND t.rel = new)
        FROM unnest(retention._partition_tree(new)) AS t (rel);
    END LOOP;
    PERFORM retention._guard_new_partitions(new);
    -- Guards would otherwise take the first partition for a renamed table that declarations still mean.
    UPDATE retention._guard_name AS n
    SET table_oid = new, column_number = coalesce((
        SELECT a.attnum FROM pg_attribute AS a WHERE a.attrelid = new AND a.attname = n.present_column::name), 0)
    WHERE n.table_oid = old;
    PERFORM retention._follow_names();
    PERFORM retention._outdate_checks(ARRAY(
        SELECT g.rel FROM retention._guarded_tables() AS g
        WHERE g.rel = new
            OR NOT EXISTS (SELECT FROM retention._guard_check AS c WHERE c.rel = g.rel AND old <> ALL (c.tables))));
    PERFORM retention._close_guard_gate_at_commit();
END
$$;

-- Guards plan again after each DDL statement and each changed declaration, which is too slow while the application
-- waits. Nobody else sees that switched off, since the same transaction switches it on again.
CREATE OR REPLACE FUNCTION retention._let_guards_follow_ddl(should boolean)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    watch name;
BEGIN
    FOR watch IN
        SELECT e.evtname FROM pg_event_trigger AS e
        WHERE e.evtfoid IN (to_regproc('retention._before_ddl'), to_regproc('retention._extend_guards'))
    LOOP
        EXECUTE format('ALTER EVENT TRIGGER %I %s', watch, CASE WHEN should THEN 'ENABLE ALWAYS' ELSE 'DISABLE' END);
    END LOOP;
    PERFORM set_config('pg_retention.is_copying', CASE WHEN should THEN '' ELSE 'on' END, true);
END
$$;
