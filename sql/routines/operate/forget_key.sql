CREATE OR REPLACE FUNCTION retention.forget_key(target regclass, name text, approval text DEFAULT null)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    records uuid[];
    reasons text[];
BEGIN
    PERFORM retention._checked_table(target);
    PERFORM retention._close_gate();
    PERFORM retention._assert_fresh_snapshot();
    SELECT array_agg((l.known).record_id), array_agg(DISTINCT retention._describe_lost_key(l.known, l.rel))
    INTO records, reasons FROM retention._lost_keys(ARRAY[target::oid]) AS l WHERE (l.known).name = forget_key.name;
    IF records IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('table %s has lost no foreign key "%s" that a hold or a minimum relied on', target, name),
            HINT = 'retention.doctor() lists such keys.';
    ELSIF coalesce(btrim(approval), '') = '' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'forgetting this key needs an approval',
            DETAIL = format('Rows that had to stay may then go, because %s.', reasons[1]),
            HINT = 'Pass approval => ''REFERENCE'' once the change is approved.';
    END IF;
    DELETE FROM retention._covering_key AS k WHERE k.record_id = ANY (records);
    PERFORM retention._note_change('key', target::text, jsonb_build_object('foreign_key', name), NULL, approval, reasons);
    PERFORM retention._restart_intervals(ARRAY(
        SELECT p.name FROM retention._policy AS p
        WHERE forget_key.target = ANY (retention._tables_around(to_regclass(p.target)))));
    PERFORM retention._outdate_checks(ARRAY(SELECT g.rel FROM retention._guarded_tables() AS g));
END
$$;
COMMENT ON FUNCTION retention.forget_key IS
'Accepts that holds and minimums no longer pass through a foreign key that was dropped, so that policies run again.';
