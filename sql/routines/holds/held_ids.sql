-- Those of the kinds that have an active hold.
CREATE OR REPLACE FUNCTION retention._held_among(kinds text[])
RETURNS text[]
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN ARRAY(
        SELECT k.kind FROM unnest(kinds) AS k (kind)
        WHERE (SELECT true FROM retention._hold AS h WHERE h.kind = k.kind AND h.released_at IS NULL
               ORDER BY retention._id_key(h.subject_id) LIMIT 1));
END
$$;

-- As _held_ids, for a batch that has passed the gate. They are gathered again only once it has closed.
CREATE OR REPLACE FUNCTION retention._held_ids_of(run retention._run, slots jsonb)
RETURNS retention._ids[]
LANGUAGE plpgsql
AS $$
DECLARE
    last_closer constant xid8 := (SELECT abs(g.last_value)::text::xid8 FROM retention._gate AS g);
    ids retention._ids[];
BEGIN
    IF run.terms -> 'is_on_shard' = 'true' THEN
        RETURN retention._held_ids_sent(run.terms -> 'shard', slots);
    END IF;
    -- A transaction that rolled back to a savepoint has opened the gate, yet may close it again under the same id.
    IF run.run_id IS NULL OR slots = '[]' OR NOT pg_visible_in_snapshot(last_closer, pg_current_snapshot()) THEN
        RETURN retention._held_ids(slots, run.terms);
    END IF;
    -- The slice is a copy in memory, which no statement has to fetch again.
    SELECT g.held[:] INTO ids FROM retention._gathered AS g
    WHERE g.run_id = run.run_id AND g.wanted = slots AND g.closer = last_closer;
    IF NOT FOUND THEN
        ids := retention._held_ids(slots, run.terms);
        DELETE FROM retention._gathered AS g WHERE g.run_id = run.run_id AND g.closer <> last_closer;
        INSERT INTO retention._gathered VALUES (run.run_id, slots, last_closer, ids);
    END IF;
    RETURN ids;
END
$$;
