-- Statements that arrive while a hold's COMMIT is waiting for an open transaction. Making them queue would stall the
-- application, and letting them through the gate could keep the hold waiting for ever. So they leave the gate to
-- their own COMMIT, and their rows are checked again if the hold has got in first.

-- A statement that keeps the old rows for that. Its $1 is the trigger's inputs.
CREATE OR REPLACE FUNCTION retention._keeping_for_commit(
    root oid, author name, command text, old_rows text, new_rows text
)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    began_under constant pg_snapshot := pg_current_snapshot();
    checked constant retention._guard_check := retention._usable_check(root, author, must_renew => false);
    -- A hold on an owner's table makes the check read keys that it does not read yet.
    names constant jsonb := to_jsonb(ARRAY(
        SELECT jsonb_array_elements_text(checked.plan -> 'columns')
        UNION SELECT unnest(retention._column_names(root, k.conkey)) FROM pg_constraint AS k
        WHERE k.conrelid = root AND k.contype = 'f'));
    old_values constant text := retention._old_values(root, names);
BEGIN
    RETURN format(
        'SELECT count(retention._keep_for_commit(ROW(%s, %L, %L, %L, %L, jsonb_set($1, ''{rows}'', c.chunk), NULL)))'
        ' FROM (%s) AS c (chunk)', root, author, command, began_under, names,
        retention._in_chunks(retention._rows_to_check(command, old_rows, new_rows, old_values),
            retention._as_passed(old_values, command)));
END
$$;

CREATE OR REPLACE FUNCTION retention._keep_for_commit(kept retention._late_rows)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    place tid;
BEGIN
    SET CONSTRAINTS retention.check_late_rows DEFERRED;
    INSERT INTO retention._late_rows VALUES (kept.*) RETURNING ctid INTO place;
    DELETE FROM retention._late_rows WHERE ctid = place;
END
$$;

-- The kept rows with just the `wanted` columns. An updated row ends in its new values.
CREATE OR REPLACE FUNCTION retention._narrowed_rows(kept retention._late_rows, wanted jsonb)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    WITH picked AS MATERIALIZED (
        SELECT w.place, k.place::integer - 1 AS source
        FROM jsonb_array_elements(wanted) WITH ORDINALITY AS w (name, place)
        JOIN jsonb_array_elements(kept.columns) WITH ORDINALITY AS k (name, place) USING (name))
    SELECT jsonb_agg(to_jsonb(ARRAY(SELECT r.old -> p.source FROM picked AS p ORDER BY p.place)) || CASE kept.command
        WHEN 'UPDATE' THEN jsonb_build_array(ARRAY(SELECT r.old -> -1 -> p.source FROM picked AS p ORDER BY p.place))
        ELSE '[]' END)
    FROM jsonb_array_elements(kept.inputs -> 'rows') AS r (old)
$$;

CREATE OR REPLACE FUNCTION retention._check_again(kept retention._late_rows)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    checked constant retention._guard_check := retention._usable_check(kept.rel, kept.author, must_renew => false);
    kinds constant text[] := retention._held_among(checked.kinds);
BEGIN
    IF kinds = '{}' AND NOT checked.binds_always THEN
        RETURN;
    -- What a subquery or a function read may have gone with the statement.
    ELSIF (checked.new_reasons IS NULL AND checked.plan -> 'has_subqueries' = 'false'
        AND kept.columns @> (checked.plan -> 'columns')) IS NOT TRUE THEN
        RAISE serialization_failure USING
            MESSAGE = format('what keeps rows of %s has changed since this transaction changed them', kept.rel::regclass),
            HINT = 'Run the transaction again.';
    ELSIF retention._any_is_covered(checked, is_update => kept.command = 'UPDATE', inputs => kept.inputs
        || jsonb_build_object('kinds', kinds, 'rows', retention._narrowed_rows(kept, checked.plan -> 'columns'))) IS NOT false THEN
        PERFORM retention._refuse_covered(kept.rel, kept.command);
    END IF;
END
$$;

-- It defers itself again in the same way as _close_guard_gate_if_committing().
CREATE OR REPLACE FUNCTION retention._check_late_rows_if_committing()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
DECLARE
    kept retention._late_rows := NEW;
BEGIN
    kept.fired_in := retention._microseconds(statement_timestamp());
    IF kept.fired_in IS DISTINCT FROM NEW.fired_in THEN
        PERFORM retention._keep_for_commit(kept);
        RETURN NULL;
    END IF;
    PERFORM retention._pass_guard_gate();
    IF NOT pg_visible_in_snapshot(abs(coalesce(pg_sequence_last_value('retention._guard_gate'), 1))::text::xid8, kept.began_under)
        AND EXISTS (SELECT FROM retention._guarded_tables() AS g WHERE g.rel = kept.rel) THEN
        PERFORM retention._check_again(kept);
    END IF;
    RETURN NULL;
END
$$;

-- A constraint trigger cannot be replaced.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'retention._late_rows'::regclass) THEN
        CREATE CONSTRAINT TRIGGER check_late_rows AFTER INSERT ON retention._late_rows
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION retention._check_late_rows_if_committing();
    END IF;
END
$$;
