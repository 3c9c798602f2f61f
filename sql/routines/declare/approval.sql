CREATE OR REPLACE FUNCTION retention._planned_total(policies text[], params jsonb DEFAULT null)
RETURNS bigint
LANGUAGE sql
AS $$
    SELECT coalesce(sum(p.affected), 0)::bigint FROM retention._plan(coalesce(params, retention._run_parameters()), policies) AS p
$$;

-- Called once the change is made and counted; the error takes it back.
CREATE OR REPLACE FUNCTION retention._refuse_unapproved(what text, reasons text[], more bigint)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE invalid_parameter_value USING
        MESSAGE = format('%s needs an approval: it would remove %s more row%s now',
            what, greatest(more, 0), CASE more WHEN 1 THEN '' ELSE 's' END),
        DETAIL = format('It may remove more than before, because %s.', array_to_string(reasons, ' and ')),
        HINT = 'Pass approval => ''REFERENCE'' once the change is approved.';
END
$$;

-- What these policies would remove before a change, to say in its refusal. NULL if there will be none.
CREATE OR REPLACE FUNCTION retention._total_unless_approved(policies text[], approval text)
RETURNS bigint
LANGUAGE sql
AS $$
    SELECT retention._planned_total(policies) WHERE cardinality(policies) > 0 AND coalesce(btrim(approval), '') = ''
$$;

-- Taking a protection away needs an approval if rows would go that stay now.
CREATE OR REPLACE FUNCTION retention._assert_frees_nothing(what text, policies text[], total_before bigint)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    more constant bigint := (SELECT retention._planned_total(policies) - total_before WHERE total_before IS NOT NULL);
BEGIN
    IF more > 0 THEN
        PERFORM retention._refuse_unapproved(what, '{"it protects rows from other policies"}', more);
    END IF;
END
$$;
