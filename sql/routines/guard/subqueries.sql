-- A subject that is a subquery can read a row which the same statement has deleted, as when a cascade starts
-- there. The guard's own trigger then finds nobody's id. This second one repeats its check on the tables as they
-- were when the statement began, which is what a STABLE trigger sees.

CREATE OR REPLACE FUNCTION retention._guard_as_it_began()
RETURNS trigger
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET datestyle = 'ISO, MDY'
SET intervalstyle = 'postgres'
SET extra_float_digits = 1
SET jit = off
AS $$
DECLARE
    stored record;
    chunk jsonb;
    is_covered boolean;
BEGIN
    SELECT * INTO stored FROM retention._check_as_it_began(retention._root(TG_RELID));
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    BEGIN
        FOR chunk IN EXECUTE retention._in_chunks('gone', retention._as_passed(stored.old_values)) LOOP
            EXECUTE format('SELECT %s($1, false, false)', stored.routine) INTO is_covered
            USING jsonb_build_object('rows', chunk, 'kinds', stored.held_kinds, 'is_placing', false);
            EXIT WHEN is_covered;
        END LOOP;
    EXCEPTION WHEN data_exception OR cardinality_violation THEN
        PERFORM retention._refuse_unchecked(TG_RELID, format('SQLSTATE %s in a subject', SQLSTATE));
    END;
    IF is_covered THEN
        PERFORM retention._refuse_covered(TG_RELID, TG_OP);
    END IF;
    RETURN NULL;
END
$$;

-- Being VOLATILE, this sees the holds of now. The first trigger has passed the gate and renewed the check.
CREATE OR REPLACE FUNCTION retention._check_as_it_began(root oid)
RETURNS TABLE (routine text, old_values text, held_kinds text[])
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN QUERY
    SELECT c.stable_routine, c.old_values, retention._held_among(c.kinds)
    FROM (
        SELECT * FROM retention._guard_check AS c
        WHERE c.rel = root AND c.changes = retention._guard_changes(root) ORDER BY c.planned_at DESC LIMIT 1) AS c
    WHERE (SELECT p.proowner FROM pg_proc AS p WHERE p.oid = to_regproc(c.stable_routine)) = c.routine_owner
        AND (c.binds_always OR retention._held_among(c.kinds) <> '{}') AND NOT retention._is_own_statement();
END
$$;
