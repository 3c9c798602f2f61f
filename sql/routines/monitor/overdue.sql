CREATE OR REPLACE FUNCTION retention._overdue(
    policy retention._policy, params jsonb, unpurged interval, relation oid DEFAULT null,
    OUT overdue_by interval, OUT is_exact boolean
)
LANGUAGE plpgsql
AS $$
DECLARE
    given jsonb := jsonb_build_object(
        'facts', retention._facts(policy, params, relation),
        'extent', retention._extent(coalesce(relation, to_regclass(policy.target))),
        'plan', NULL, 'unpurged_seconds', extract(epoch FROM unpurged));
    probe jsonb := retention._ask('monitor.overdue_query', given);
BEGIN
    IF probe ? 'explain' THEN
        given['plan'] := retention._plan_without_sort(probe -> 'context', probe ->> 'explain');
        probe := retention._ask('monitor.overdue_query', given);
    END IF;
    is_exact := probe -> 'is_exact';
    IF probe ? 'statement' THEN
        overdue_by := retention._query(
            NULL::interval, probe -> 'context', probe ->> 'statement', NULL,
            retention._held_ids(probe -> 'held', params));
    END IF;
END
$$;
