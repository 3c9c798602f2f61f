-- A deployment flips this switch at every release, so unlike resume() it must lift no other pause.
CREATE OR REPLACE FUNCTION retention.set_enabled(enabled boolean)
RETURNS void
LANGUAGE plpgsql STRICT SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    own_reason constant text := 'switched off by the deployment';
    off_since timestamptz;
BEGIN
    IF NOT enabled THEN
        PERFORM retention.pause(own_reason);
        RETURN;
    END IF;
    PERFORM retention._close_gate();
    DELETE FROM retention._pause AS p WHERE p.policy IS NULL AND p.reason = own_reason
    RETURNING p.paused_at INTO off_since;
    IF FOUND THEN
        INSERT INTO retention._history (object, change, before)
        VALUES ('pause', 'resumed', jsonb_build_object('reason', own_reason));
    END IF;
    -- After a release the purges keep their rhythm. After a long time off, this is a new start.
    IF off_since + retention._setting('purge_interval')::interval <= clock_timestamp() THEN
        PERFORM retention._put_off_due_purges(NULL);
    END IF;
END
$$;
COMMENT ON FUNCTION retention.set_enabled IS
'Pauses everything, or lifts that very pause. A pause made by a person, or by a restore, stays.';
