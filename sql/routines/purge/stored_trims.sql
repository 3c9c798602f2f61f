-- Planning trims ahead of the application's calls: when a declaration or a table changes, and at ticks.
-- Each trim still reads the facts, and runs its stored statements only if those were planned on the same.

CREATE OR REPLACE FUNCTION retention._stored_trim(policy_name text)
RETURNS retention._trim
LANGUAGE sql STABLE
AS $$
    SELECT * FROM retention._trim AS t WHERE t.policy = policy_name ORDER BY t.planned_at DESC LIMIT 1
$$;

-- Every kind of hold that bears on these facts, and has an active hold.
CREATE OR REPLACE FUNCTION retention._kinds_held_now(facts jsonb)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT to_jsonb(retention._held_among(ARRAY(
        SELECT jsonb_array_elements_text(facts -> 'held_kinds')
        UNION SELECT s ->> 'kind' FROM jsonb_array_elements(facts -> 'held_readers') AS s)))
$$;

-- The tables of some facts, with all partitions that are alike as one.
CREATE OR REPLACE FUNCTION retention._tables_apart_from_names(facts jsonb)
RETURNS SETOF jsonb
LANGUAGE sql IMMUTABLE
AS $$
    SELECT CASE WHEN t -> 'oid' <> t -> 'root' AND t ->> 'kind' = 'r' THEN t - '{oid, name}'::text[] ELSE t END
    FROM jsonb_array_elements(facts -> 'tables') AS t
$$;

-- The planner's class Trim for today's facts and holds; NULL if none of the stored ones will do.
CREATE OR REPLACE FUNCTION retention._fitting_trim(stored retention._trim, facts jsonb)
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    held constant jsonb := retention._kinds_held_now(facts);
    choice constant jsonb := (
        SELECT c.choice FROM jsonb_array_elements(stored.choices) WITH ORDINALITY AS c (choice, place)
        WHERE c.choice -> 'kinds' @> held AND (c.choice ->> 'refusal' IS NULL OR c.choice -> 'kinds' <@ held)
        ORDER BY c.place LIMIT 1);
BEGIN
    IF facts = stored.facts THEN
        RETURN choice;
    END IF;
    RETURN CASE WHEN (choice -> 'suits_new_partitions')::boolean AND facts - 'tables' = stored.facts - 'tables'
        AND NOT EXISTS (
            SELECT retention._tables_apart_from_names(facts)
            EXCEPT SELECT retention._tables_apart_from_names(stored.facts)) THEN choice END;
END
$$;

CREATE OR REPLACE FUNCTION retention._plan_trim(policy retention._policy)
RETURNS retention._trim
LANGUAGE plpgsql
AS $$
DECLARE
    planned retention._trim;
BEGIN
    planned.trim_id := gen_random_uuid();
    planned.policy := policy.name;
    planned.planned_at := clock_timestamp();
    planned.params := retention._run_parameters() - '{released_after, plan_id}'::text[] || '{"any_hold": true}';
    planned.facts := retention._facts(policy, planned.params);
    planned.fingerprint := retention._fingerprint(planned.facts);
    planned.tables := ARRAY(SELECT jsonb_path_query(planned.facts, '$.tables[*].oid')::bigint::oid);
    planned.has_times := planned.facts -> 'minimums' <> '[]' OR planned.facts @? '$.policies[*].compiled.clock';
    planned.choices := retention._ask('trim.plan_trims',
        jsonb_build_object('facts', planned.facts, 'held_kinds', retention._kinds_held_now(planned.facts)));
    PERFORM retention._log_path(clock_timestamp()); -- Stores the answer that it needs.
    BEGIN
        DELETE FROM retention._trim WHERE trim_id IN (
            SELECT t.trim_id FROM retention._trim AS t WHERE t.policy = planned.policy FOR UPDATE SKIP LOCKED);
    EXCEPTION WHEN serialization_failure THEN
        NULL; -- The next plan removes them.
    END;
    INSERT INTO retention._trim VALUES (planned.*);
    RETURN planned;
END
$$;

-- Plans the trims that are missing or may be out of date. One that fails here fails for its caller too, with the cause.
CREATE OR REPLACE FUNCTION retention._prepare_trims(declared_table oid, is_tick boolean)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = '50ms'
SET jit = off
AS $$
DECLARE
    was_trimming constant text := coalesce(current_setting('pg_retention.is_trimming', true), '');
    due record;
BEGIN
    PERFORM set_config('pg_retention.is_trimming', 'on', true);
    FOR due IN
        SELECT p AS policy, t AS stored, t.trim_id IS NULL OR (is_tick
            AND (t.has_times OR t.planned_at NOT BETWEEN now() - interval '30 minutes' AND clock_timestamp())) AS is_old
        FROM retention._policy AS p, retention._stored_trim(p.name) AS t
        WHERE p.compiled ->> 'keep_newest' IS NOT NULL AND NOT retention._is_of_dropped_tenant(p.target, p.target_oid)
    LOOP
        CONTINUE WHEN NOT due.is_old AND NOT is_tick AND CASE WHEN declared_table IS NULL
            THEN retention._fingerprint((due.stored).facts) = (due.stored).fingerprint
            ELSE declared_table <> 0 AND declared_table <> ALL ((due.stored).tables) END;
        BEGIN
            IF due.is_old
                OR retention._fitting_trim(due.stored, retention._facts(due.policy, (due.stored).params)) IS NULL THEN
                PERFORM retention._plan_trim(due.policy);
            END IF;
        EXCEPTION WHEN OTHERS THEN
            NULL;
        END;
    END LOOP;
    PERFORM set_config('pg_retention.is_trimming', was_trimming, true);
END
$$;

CREATE OR REPLACE FUNCTION retention._prepare_trims_at_commit()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF retention._has_planner() AND NOT retention._is_restoring() AND NOT retention._is_trimming() THEN
        PERFORM retention._prepare_trims(NEW.declared_table, is_tick => false);
    END IF;
    RETURN NULL;
END
$$;

-- Has the trims that involve this table planned again at the commit. With 0, all trims are.
CREATE OR REPLACE FUNCTION retention._outdate_trims(declared_table oid)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    place tid;
BEGIN
    SET CONSTRAINTS retention.prepare_trims DEFERRED;
    INSERT INTO retention._trim_change VALUES (declared_table) RETURNING ctid INTO place;
    DELETE FROM retention._trim_change WHERE ctid = place;
END
$$;

-- The trigger on every table of declarations. Its argument names the column with a table's OID, if any.
CREATE OR REPLACE FUNCTION retention._tell_trims()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    fields constant jsonb := coalesce(to_jsonb(NEW), to_jsonb(OLD));
BEGIN
    -- Under SERIALIZABLE, reading the stored trims could make a hold fail.
    IF fields #>> '{compiled,keep_newest}' IS NOT NULL OR pg_relation_size('retention._trim') > 0 THEN
        PERFORM retention._outdate_trims(coalesce((fields ->> TG_ARGV[0])::oid, 0))
        WHERE current_setting('pg_retention.is_copying', true) IS DISTINCT FROM 'on';
    END IF;
    RETURN NULL;
END
$$;

-- For an update of the extension and for a restored database.
CREATE OR REPLACE FUNCTION retention._review_trims()
RETURNS void
LANGUAGE sql
AS $$
    DELETE FROM retention._trim;
    DELETE FROM retention._stored_answer;
    SELECT retention._outdate_trims(0) FROM retention._policy AS p WHERE p.compiled ->> 'keep_newest' IS NOT NULL LIMIT 1
$$;

DO $$
DECLARE
    declared record;
BEGIN
    FOR declared IN
        SELECT * FROM (VALUES
            ('_policy', 'target_oid'), ('_subject', 'none'), ('_link', 'parent_oid'), ('_minimum', 'target_oid'),
            ('_erasure_rule', 'target_oid'), ('_archive', 'none'), ('_archive_table', 'source_oid'), ('_pause', 'none')
        ) AS d (name, oid_column)
    LOOP
        EXECUTE format('CREATE OR REPLACE TRIGGER tell_trims AFTER INSERT OR UPDATE OR DELETE ON retention.%I '
            'FOR EACH ROW EXECUTE FUNCTION retention._tell_trims(%L)', declared.name, declared.oid_column);
    END LOOP;
    CREATE OR REPLACE TRIGGER tell_trims AFTER INSERT OR UPDATE ON retention._hold
    FOR EACH ROW WHEN (new.kind IS NULL) EXECUTE FUNCTION retention._tell_trims('target_oid');
    -- A constraint trigger cannot be replaced.
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'retention._trim_change'::regclass) THEN
        CREATE CONSTRAINT TRIGGER prepare_trims AFTER INSERT ON retention._trim_change
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION retention._prepare_trims_at_commit();
    END IF;
END
$$;
