-- Taking a conversion's locks without making the application wait for long.

-- Waits as long as it takes PostgreSQL to cancel an autovacuum. No reader or writer waits behind this lock, and it
-- keeps out other conversions and most DDL. Call it from a function with a SET lock_timeout clause.
CREATE OR REPLACE FUNCTION retention._reserve_table(context jsonb, rel regclass)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    -- An index build waits for our snapshot, so waiting for the build would be a deadlock.
    IF EXISTS (
        SELECT FROM pg_stat_progress_create_index AS p WHERE p.relid = rel AND p.datname = current_database()
    ) THEN
        RAISE lock_not_available;
    END IF;
    PERFORM set_config('lock_timeout',
        (2000 * extract(epoch FROM current_setting('deadlock_timeout')::interval))::bigint::text, true);
    PERFORM retention._command(context, format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', rel));
END
$$;

-- The processes whose transactions have had a lock on one of these for so long that they will hardly let go now.
CREATE OR REPLACE FUNCTION retention._long_lock_holders(relations regclass[])
RETURNS integer[]
LANGUAGE sql
AS $$
    SELECT array_agg(DISTINCT l.pid) FROM pg_locks AS l JOIN pg_stat_activity AS a ON a.pid = l.pid
    WHERE l.relation = ANY (relations) AND l.granted AND l.pid <> pg_backend_pid() AND a.datname = current_database()
        AND a.backend_type <> 'autovacuum worker' AND a.xact_start < clock_timestamp() - interval '1 second'
$$;

-- All the locks share one short wait, since the application queues behind the first from then on. They are taken in
-- the order in which they were missed before, which soon becomes the order in which the application takes them.
CREATE OR REPLACE FUNCTION retention._take_locks(
    context jsonb, locks jsonb, contended text[], closes_guard_gate boolean
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    deadline timestamptz;
    wanted record;
    relation text;
BEGIN
    FOR relation IN
        SELECT l.relation FROM jsonb_to_recordset(locks) AS l (relation text, is_exclusive boolean) WHERE l.is_exclusive
    LOOP
        IF retention._long_lock_holders(ARRAY[relation::regclass]) IS NOT NULL THEN
            RAISE lock_not_available;
        END IF;
    END LOOP;
    relation := NULL;
    deadline := clock_timestamp() + retention._partition_lock_wait();
    -- At the commit it would be too late: a guarded delete that had passed could be waiting for our table.
    IF closes_guard_gate AND NOT retention._try_to_close_guard_gate(
        (1000 * extract(epoch FROM retention._partition_lock_wait()))::integer) THEN
        RAISE lock_not_available;
    END IF;
    FOR wanted IN
        SELECT * FROM ROWS FROM (jsonb_to_recordset(locks) AS (relation text, statement text)) WITH ORDINALITY AS l
        ORDER BY array_position(contended, l.relation), l.ordinality
    LOOP
        relation := wanted.relation;
        PERFORM retention._bound_lock_waits(greatest(deadline - clock_timestamp(), '5 milliseconds'));
        PERFORM retention._command(context, wanted.statement);
    END LOOP;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RAISE lock_not_available USING TABLE = coalesce(relation, '');
END
$$;
