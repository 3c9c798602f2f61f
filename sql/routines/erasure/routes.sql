-- The ways in which the rows of a kind are found, and the rules that become stages of a run.

-- The planner's facts for all the tables in which a hold of this kind could cover rows.
CREATE OR REPLACE FUNCTION retention._facts_of_kind(subject_kind text, params jsonb, also oid DEFAULT null)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT retention._facts_around(NULL, params || jsonb_build_object('erasing', subject_kind),
        retention._tables_around_erasure(retention._tables_of_kind(subject_kind) || also || ARRAY(
            SELECT c.oid FROM retention._rules_in_force(subject_kind) AS r JOIN pg_class AS c ON c.oid = ANY (ARRAY[
                to_regclass(r.target), CASE WHEN retention._oids_are_ours() THEN r.target_oid END])), subject_kind))
$$;

-- In the order in which their rules run.
CREATE OR REPLACE FUNCTION retention._routes(subject_kind text, params jsonb)
RETURNS retention._route[]
LANGUAGE sql
AS $$
    SELECT ARRAY(SELECT r FROM jsonb_populate_recordset(NULL::retention._route, retention._ask(
        'erasure.ordered_routes', jsonb_build_object('facts', retention._facts_of_kind(subject_kind, params)))) AS r)
$$;

CREATE OR REPLACE FUNCTION retention._rule_along(route retention._route)
RETURNS retention._policy
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_populate_record(NULL::retention._policy, route.rule || jsonb_build_object(
        'arguments', '{}'::jsonb, 'target', route.rule #> '{table,name}',
        'target_oid', coalesce(route.rule #>> '{table,declared_oid}', route.rule #>> '{table,oid}', '0')))
$$;

-- Lets the archives of a kind's tables follow a migration. If one is locked, its rule fails until the next run.
CREATE OR REPLACE FUNCTION retention._refit_archives(subject_kind text)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    tables constant oid[] := retention._tables_of_kind(subject_kind);
BEGIN
    PERFORM retention._bound_lock_waits();
    PERFORM retention._keep_in_step(t.stored, is_inline => false) FROM retention._archive_tables() AS t
    WHERE t.archive = ANY (tables);
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN;
END
$$;

-- Gives a run a stage for each rule of a kind, after those that it has.
CREATE OR REPLACE FUNCTION retention._add_rule_stages(run retention._run, subject_kind text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    last_place constant integer := (SELECT count(*) FROM retention._stage AS s WHERE s.run_id = run.run_id);
    routes retention._route[];
    names text[];
BEGIN
    PERFORM retention._refit_archives(subject_kind) WHERE EXISTS (SELECT FROM retention._archive_table);
    routes := ARRAY(SELECT r FROM unnest(retention._routes(subject_kind, run.terms)) AS r WHERE r.rule IS NOT NULL);
    names := ARRAY(SELECT r.name FROM unnest(routes) AS r);
    INSERT INTO retention._stage (run_id, policy, position, follows, rule)
    SELECT run.run_id, names[n], last_place + n,
        ARRAY(SELECT unnest(names[:n - 1]) INTERSECT SELECT unnest((routes[n]).waits_on)),
        to_jsonb(retention._rule_along(routes[n]))
    FROM generate_subscripts(routes, 1) AS n;
    -- A pass that one run leaves unfinished is resumed from here, as a policy's is.
    INSERT INTO retention._policy_state (policy)
    SELECT unnest(names) EXCEPT SELECT s.policy FROM retention._policy_state AS s ORDER BY 1 ON CONFLICT DO NOTHING;
EXCEPTION WHEN OTHERS THEN
    IF NOT retention._means_broken(SQLSTATE) THEN
        RAISE;
    END IF;
    INSERT INTO retention._stage (run_id, policy, position, follows, outcome, problem)
    VALUES (run.run_id, 'erase ' || subject_kind, last_place + 1, '{}', 'broken', SQLERRM);
END
$$;

-- A set of requests, as a run's terms name it. Numbers in a row take no more room than one.
CREATE OR REPLACE FUNCTION retention._request_terms(requests bigint[])
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object('requests', range_agg(int8range(r.id, r.id, '[]'))::text) FROM unnest(requests) AS r (id)
$$;

CREATE OR REPLACE FUNCTION retention._add_erasure_stages(wanted bigint, requests bigint[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    run retention._run;
BEGIN
    IF cardinality(requests) > 0 THEN
        UPDATE retention._run AS r SET terms = r.terms || retention._request_terms(requests)
        WHERE r.run_id = wanted RETURNING * INTO run;
        PERFORM retention._add_rule_stages(run, k.kind)
        FROM (SELECT DISTINCT e.kind FROM retention._erasure AS e WHERE e.request_id = ANY (requests) ORDER BY 1) AS k;
    END IF;
END
$$;
