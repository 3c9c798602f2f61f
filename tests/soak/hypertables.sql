-- Most of the soak's tables become hypertables, after their policies were declared.
SELECT divide(target, 4000)
FROM unnest('{items, pings, notes, events, versions, visits, goods, posts, bills}'::regclass[]) AS target;

-- A row trigger fires on the chunk.
CREATE OR REPLACE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.gone
    SELECT 'public.' || c.relname, TG_ARGV[0], to_jsonb(OLD) FROM pg_class AS c
    WHERE c.oid = coalesce((SELECT i.inhparent FROM pg_inherits AS i WHERE i.inhrelid = TG_RELID), TG_RELID);
    RETURN NULL;
END
$$;

-- Writers lock rows of the others, which TimescaleDB does not allow for compressed ones.
ALTER TABLE pings SET (timescaledb.compress, timescaledb.compress_segmentby = 'user_id');
ALTER TABLE notes SET (timescaledb.compress, timescaledb.compress_segmentby = 'user_id');
ALTER TABLE events SET (timescaledb.compress, timescaledb.compress_segmentby = 'user_id');
ALTER TABLE versions SET (timescaledb.compress, timescaledb.compress_segmentby = 'app');
ALTER TABLE posts SET (timescaledb.compress, timescaledb.compress_segmentby = 'member_id');

-- The chunks of this one are dropped. A drop fires no trigger, so its rows are noted as they come.
CREATE TABLE readings (
    id bigint DEFAULT nextval('tick'),
    user_id integer DEFAULT some_user(),
    created_at timestamptz NOT NULL
);
SELECT create_hypertable('readings', by_range('created_at', interval '1 day'));
ALTER TABLE readings SET (timescaledb.compress, timescaledb.compress_segmentby = 'user_id');
CREATE TABLE supplied_readings (LIKE readings);

-- Each day comes round again, so rows arrive in chunks that are being dropped. Day 0 is pinned for good.
CREATE FUNCTION supply_readings(day integer) RETURNS void LANGUAGE sql AS $$
    WITH reading AS (
        INSERT INTO readings (user_id, created_at)
        SELECT CASE WHEN day = 0 AND n = 1 THEN 0 ELSE some_user() END,
            CASE day WHEN 1 THEN now() ELSE timestamptz '2020-01-01 12:00Z' + day * interval '1 day' END
        FROM generate_series(1, 8) AS n
        RETURNING *)
    INSERT INTO supplied_readings TABLE reading
$$;

-- Nobody holds user 10, so there are chunks to drop from the start.
WITH reading AS (
    INSERT INTO readings (user_id, created_at)
    SELECT
        10 AS user_id,
        timestamptz '2019-01-01' + n * interval '1 day' AS created_at
    FROM generate_series(1, 3) AS n
    RETURNING *
)

INSERT INTO supplied_readings SELECT * FROM reading;

SELECT retention.set_subject('readings', 'user', 'user_id');
SELECT retention.set_partition_policy('reading', 'readings', keep => '30 days');
