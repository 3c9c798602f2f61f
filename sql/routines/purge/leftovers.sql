-- Counting what a walk has left, for retention.status and to know whether another lap could take more.

CREATE OR REPLACE FUNCTION retention._can_veto(policy retention._policy, tables oid[])
RETURNS boolean
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
AS $$
DECLARE
    -- ROW, BEFORE, DELETE and UPDATE are bits 1, 2, 8 and 16.
    kind constant integer := 3 + CASE policy.type WHEN 'clear' THEN 16 ELSE 8 END;
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_trigger AS g
        WHERE g.tgrelid = ANY (tables) AND g.tgtype & kind = kind AND g.tgenabled IN ('O', 'A'));
END
$$;

CREATE OR REPLACE FUNCTION retention._count_leftovers(
    run retention._run, policy retention._policy, turn retention._turn, relation oid, facts jsonb, extent jsonb
)
RETURNS retention._turn
LANGUAGE plpgsql
SET work_mem = '32MB'
AS $$
DECLARE
    -- A row that was locked is no more gone than one that was vetoed.
    can_veto constant boolean := NOT turn.is_deferred
        AND retention._can_veto(policy, ARRAY(SELECT jsonb_array_elements_text(extent -> 'tables')::oid));
    counting jsonb;
    query text;
    counts jsonb;
    rels oid[];
    tids tid[];
BEGIN
    IF can_veto AND turn.count_as_of IS NOT NULL THEN
        -- Nor was a row vetoed that expired behind the cursor, after the pass began.
        facts := retention._facts(policy, run.terms || retention._ask('run.resolve_periods', jsonb_build_object(
            'policies', retention._compiled_policies(), 'as_of', retention._microseconds(turn.count_as_of),
            'keep', run.terms -> 'keep')), relation);
    END IF;
    SELECT array_agg(l.rel), array_agg(l.tid) INTO rels, tids FROM retention._left_row AS l
    WHERE l.policy = policy.name AND l.seen_at >= turn.lap_began;
    counting := retention._ask('purge.counting', jsonb_build_object(
        'facts', facts, 'cursor', turn.cursor, 'extent', extent, 'can_veto', can_veto,
        'has_isolated', tids IS NOT NULL));
    BEGIN
        FOR query IN SELECT jsonb_array_elements_text(counting -> 'queries') LOOP
            SELECT * INTO counts FROM retention._query(NULL::jsonb, counting -> 'context', query,
                jsonb_build_object('horizon', run.terms -> 'horizon'), retention._held_ids_of(run, counting -> 'held'),
                rels, tids);
            EXIT WHEN FOUND;
        END LOOP;
    EXCEPTION WHEN OTHERS THEN
        -- A bad row or a lock leaves the numbers unknown, which must not undo the last batch.
        IF SQLSTATE NOT IN ('55P03', '40P01', '25006') AND NOT retention._may_be_one_row(SQLSTATE, SQLERRM) THEN
            RAISE;
        END IF;
    END;
    RETURN retention._as_turn(retention._ask('purge.after_count', jsonb_build_object(
        'cursor', turn.cursor, 'leftovers', (counting -> 'known') || coalesce(counts, '{}'),
        'affected', turn.affected)));
END
$$;
