-- Raises unless the policy can be dropped. Returns the policies that its rows may have kept waiting.
CREATE OR REPLACE FUNCTION retention._rehearse_dropping(old retention._policy, approval text)
RETURNS text[]
LANGUAGE plpgsql
AS $$
DECLARE
    what constant text := format('dropping policy "%s"', old.name);
    -- Rows that this policy keeps may be all that keeps their parents.
    parents constant text[] := ARRAY(
        SELECT p.name FROM retention._policy AS p
        WHERE old.type <> 'clear' AND p.target <> old.target
            AND p.name = ANY (retention._policies_reaching(to_regclass(old.target))));
    dependant text;
    total_before bigint;
BEGIN
    FOR dependant IN
        SELECT p.name FROM retention._policy AS p WHERE p.name <> old.name
            AND old.name IN (SELECT jsonb_array_elements_text(p.compiled -> 'keep_as_long_as'))
    LOOP
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('policy "%s" is kept as long as policy "%s"', dependant, old.name),
            HINT = 'Change or drop that one first.';
    END LOOP;
    total_before := retention._total_unless_approved(parents, approval);
    DELETE FROM retention._policy AS p WHERE p.name = old.name;
    PERFORM retention._assert_frees_nothing(what, parents, total_before);
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN parents;
END
$$;

CREATE OR REPLACE FUNCTION retention.drop_policy(name text, approval text DEFAULT null)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    old retention._policy;
    version bigint;
    parents text[];
BEGIN
    PERFORM retention._refuse_expiry_policy(name);
    LOOP
        version := retention._declarations_version();
        old := retention._named_policy(name);
        parents := retention._rehearse_dropping(old, approval);
        EXIT WHEN retention._close_gate_if_unchanged(version);
    END LOOP;
    PERFORM retention._restart_intervals(parents);
    DELETE FROM retention._policy AS p WHERE p.name = old.name;
    DELETE FROM retention._policy_state AS s WHERE s.policy = old.name;
    DELETE FROM retention._pause AS p WHERE p.policy = old.name;
    PERFORM retention._note_change('policy', old.name, retention._policy_record(old), NULL, approval);
END
$$;
COMMENT ON FUNCTION retention.drop_policy IS 'Forgets a policy. Its audit and history stay.';
