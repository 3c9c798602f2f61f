-- Carrying out requests: when someone asks, and at each tick.

-- The open requests whose grace has passed: all of them, or those that are named.
CREATE OR REPLACE FUNCTION retention._chosen_requests(requests bigint[])
RETURNS bigint[]
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    refused record;
BEGIN
    IF cardinality(requests) = 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'the list of requests is empty', HINT = 'Leave it out to mean every request that is due.';
    END IF;
    SELECT n.id, e.state, e.starts_at INTO refused
    FROM unnest(requests) AS n (id) LEFT JOIN retention._erasure AS e ON e.request_id = n.id
    WHERE e.state IS NULL OR (e.finished_at IS NULL AND e.starts_at > clock_timestamp()) LIMIT 1;
    IF FOUND AND refused.state IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('request %s does not exist', coalesce(refused.id::text, 'NULL')),
            HINT = 'See retention.erasures.';
    ELSIF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('request %s is in its grace until %s', refused.id, refused.starts_at),
            HINT = 'Wait, or cancel it and request again with no grace.';
    END IF;
    RETURN ARRAY(
        SELECT e.request_id FROM retention._erasure AS e
        WHERE e.finished_at IS NULL AND e.starts_at <= clock_timestamp()
            AND (requests IS NULL OR e.request_id IN (SELECT unnest(requests))));
END
$$;

-- The requests for a tick. One that was blocked or incomplete is tried again once in each purge_interval,
-- and as soon as a hold is released or a declaration changes.
CREATE OR REPLACE FUNCTION retention._due_requests()
RETURNS bigint[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        SELECT e.request_id FROM retention._erasure AS e
        WHERE e.finished_at IS NULL AND e.starts_at <= clock_timestamp()
            AND (e.state = 'waiting' OR e.is_pressing OR e.checked_at > clock_timestamp() OR e.checked_at <= (
                SELECT greatest(
                    clock_timestamp() - retention._setting('purge_interval')::interval,
                    (SELECT max(h.released_at) FROM retention._hold AS h WHERE h.released_at <= clock_timestamp()),
                    (SELECT retention._unless_future(h.changed_at) FROM retention._history AS h
                     ORDER BY h.change_id DESC LIMIT 1)))));
END
$$;

CREATE OR REPLACE FUNCTION retention._dry_erase(requests bigint[])
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    chosen constant bigint[] := retention._chosen_requests(requests);
    p record;
BEGIN
    FOR p IN
        SELECT k.kind, l.*
        FROM (SELECT DISTINCT e.kind FROM retention._erasure AS e WHERE e.request_id = ANY (chosen) ORDER BY 1) AS k,
            retention._plan_erasure(k.kind, retention._request_terms(chosen)) AS l
    LOOP
        RAISE NOTICE 'erase %: %', p.kind, concat_ws('; ',
            CASE WHEN p.action IN ('keep', 'none') THEN format('would leave %s in %s', retention._rows(p.protected), p.target)
                ELSE concat_ws('; ', format('would %s %s in %s', p.action, retention._rows(p.affected), p.target),
                    nullif(p.held, 0) || ' held', nullif(p.protected, 0) || ' protected') END, p.note);
    END LOOP;
    RAISE NOTICE 'dry run of % request%: nothing was changed', cardinality(chosen),
        CASE cardinality(chosen) WHEN 1 THEN '' ELSE 's' END;
END
$$;

CREATE OR REPLACE FUNCTION retention._begin_erasure(
    requests bigint[], actor text, policy_ref text, batch_size integer, max_duration text, call_id uuid
)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
DECLARE
    chosen constant bigint[] := retention._chosen_requests(requests);
    run_id constant bigint := retention._begin_run(
        'erase', '{}', NULL, NULL, NULL, actor, policy_ref, batch_size, max_duration, call_id);
BEGIN
    PERFORM retention._add_erasure_stages(run_id, chosen);
    RETURN run_id;
END
$$;

CREATE OR REPLACE PROCEDURE retention.erase(
    confirm boolean DEFAULT false, dry_run boolean DEFAULT false, actor text DEFAULT null, policy_ref text DEFAULT null,
    requests bigint[] DEFAULT null, batch_size integer DEFAULT null, max_duration text DEFAULT null,
    call_id uuid DEFAULT null
)
LANGUAGE plpgsql
AS $$
DECLARE
    problem text;
    run_id bigint;
BEGIN
    IF (confirm IS TRUE) = (dry_run IS TRUE) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'erase needs exactly one of dry_run and confirm',
            HINT = 'Pass dry_run => true to see what would go, or confirm => true to erase it.';
    ELSIF dry_run THEN
        PERFORM retention._dry_erase(requests);
        RETURN;
    END IF;
    CALL retention._assert_can_commit();
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    FOREACH problem IN ARRAY retention._reopen_erasures(requests, is_tick => false) LOOP
        RAISE WARNING '%', problem;
    END LOOP;
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    run_id := retention._begin_erasure(requests, actor, policy_ref, batch_size, max_duration, call_id);
    CALL retention._work(run_id);
END
$$;
COMMENT ON PROCEDURE retention.erase IS
'Carries out the requests whose grace has passed, a batch to a transaction, with its audit. Needs dry_run or confirm.';
