-- Gathering 100,000 held ids takes longer than a small batch, so a run keeps them between batches.

-- The session's one remembered value, if it has this key; stores it first when one is given. Unlike a
-- setting, it is out of the caller's reach.
CREATE OR REPLACE FUNCTION retention._remembered(key text, value text[] DEFAULT null)
RETURNS text[]
LANGUAGE plpython3u
AS $$
if value is not None:
    SD.clear()
    SD[key] = value
return SD.get(key)
$$;

-- As _held_ids, for a batch that has passed the gate.
CREATE OR REPLACE FUNCTION retention._held_ids_of(run retention._run, wanted jsonb)
RETURNS text[]
LANGUAGE plpgsql
AS $$
DECLARE
    closer constant xid8 := (SELECT abs(g.last_value)::text::xid8 FROM retention._gate AS g);
    key constant text := concat_ws(' ', run.run_id, closer, wanted);
BEGIN
    -- A transaction that rolled back to a savepoint has opened the gate, yet may close it again under the same id.
    IF run.run_id IS NULL OR wanted = '[]' OR NOT pg_visible_in_snapshot(closer, pg_current_snapshot()) THEN
        RETURN retention._held_ids(wanted, run.terms);
    END IF;
    RETURN coalesce(retention._remembered(key), retention._remembered(key, retention._held_ids(wanted, run.terms)));
END
$$;
