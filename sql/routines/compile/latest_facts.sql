-- Under REPEATABLE READ a query on the catalog misses a foreign key that was added since the
-- transaction began, yet that key cascades. PostgreSQL runs a cascade on the latest snapshot, and a
-- STABLE trigger shares the snapshot of its statement, so such a trigger can read the catalog as it is.

-- As _facts, at any isolation level.
CREATE OR REPLACE FUNCTION retention._latest_facts(policy retention._policy, params jsonb, relation oid)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN CASE WHEN retention._has_one_snapshot()
        THEN retention._look_out(jsonb_build_object('policy', policy, 'params', params, 'relation', relation))
        ELSE retention._facts(policy, params, relation) END;
END
$$;

CREATE OR REPLACE FUNCTION retention._look_out(question jsonb)
RETURNS jsonb
LANGUAGE plpgsql
-- Under SERIALIZABLE, a scan of the whole table would make concurrent callers conflict.
SET enable_seqscan = off
AS $$
DECLARE
    place tid;
BEGIN
    PERFORM retention._refuse_replica_session();
    PERFORM set_config('pg_retention.question', question::text, true);
    INSERT INTO retention._lookout VALUES (pg_backend_pid()) RETURNING ctid INTO place;
    DELETE FROM retention._lookout WHERE ctid = place;
    RETURN NULL;
EXCEPTION WHEN SQLSTATE '@answered@' THEN
    RETURN SQLERRM::jsonb;
END
$$;

-- Answers with an error, which also takes back the row that set it off.
CREATE OR REPLACE FUNCTION retention._report_facts()
RETURNS trigger
LANGUAGE plpgsql STABLE
SET enable_seqscan = on
AS $$
DECLARE
    question constant jsonb := current_setting('pg_retention.question')::jsonb;
BEGIN
    RAISE SQLSTATE '@answered@' USING MESSAGE = retention._facts(
        jsonb_populate_record(NULL::retention._policy, question -> 'policy'),
        question -> 'params', (question ->> 'relation')::oid);
END
$$;

CREATE OR REPLACE TRIGGER report_facts BEFORE DELETE ON retention._lookout_child
FOR EACH STATEMENT EXECUTE FUNCTION retention._report_facts();

-- Changes with any catalog row that describes the tables in `facts`, and costs far less than the facts do.
-- Holds and declarations need no place in it, since they cannot change for whoever has passed the gate.
CREATE OR REPLACE FUNCTION retention._fingerprint(facts jsonb)
RETURNS numeric
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    tables constant oid[] := ARRAY(SELECT jsonb_path_query(facts, '$.tables[*].oid')::bigint::oid);
BEGIN
    RETURN (
        SELECT coalesce(sum(hashtextextended(r.version, 0)), 0)
        FROM (
            SELECT concat('c', c.oid::regclass, c.ctid, c.xmin) FROM pg_class AS c WHERE c.oid = ANY (tables)
            UNION ALL
            SELECT concat('a', a.ctid, a.xmin) FROM pg_attribute AS a WHERE a.attrelid = ANY (tables) AND a.attnum > 0
            UNION ALL
            -- Every key has triggers on both of its tables.
            SELECT concat('t', g.ctid, g.xmin) FROM pg_trigger AS g WHERE g.tgrelid = ANY (tables)
            UNION ALL
            SELECT concat('k', k.ctid, k.xmin) FROM pg_constraint AS k WHERE k.conrelid = ANY (tables)
            UNION ALL
            -- Keys that are not enforced, views, rules, defaults and tables that inherit. Those can be thousands.
            SELECT concat('d', sum(hash_record_extended(ROW(d.ctid, d.xmin), 0))) FROM pg_depend AS d
            WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = ANY (tables)
            UNION ALL
            SELECT concat('i', i.ctid, i.xmin) FROM pg_inherits AS i WHERE i.inhrelid = ANY (tables)
            UNION ALL
            SELECT retention._definition_versions(facts)
        ) AS r (version));
END
$$;
