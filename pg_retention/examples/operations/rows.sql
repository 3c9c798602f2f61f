-- Sample rows, dated from now. Operation n has an id that ends in n, and began n - 0.5 days ago.
-- Even ones are deferred and odd ones inline. Every 25th is still running, and was last heard of
-- today; of the others, every third failed.

-- Each INSERT names its columns, so the values need no aliases.
-- noqa: disable=AL03

CREATE TEMPORARY TABLE sample AS
SELECT
    n,
    ('00000000-0000-4000-8000-' || lpad(n::text, 12, '0'))::uuid AS operation_id,
    CASE WHEN n % 25 = 0 THEN 'running' WHEN n % 3 = 0 THEN 'failed' ELSE 'succeeded' END AS status,
    now() - (n - 0.5) * interval '24 hours' AS began_at
FROM generate_series(1, 200) AS n;

-- A running operation keeps the time at which its previous attempt finished.
INSERT INTO operations (operation_id, status, payload, context, finished_at)
SELECT
    operation_id,
    status,
    jsonb_build_object('secret', n),
    jsonb_build_object('trace', n),
    began_at
FROM sample
WHERE n % 2 = 0;

INSERT INTO journal (operation_id, event, recorded_at)
SELECT
    s.operation_id,
    e.event,
    e.recorded_at
FROM sample AS s
CROSS JOIN LATERAL (
    VALUES
    ('accepted', s.began_at),
    ('started', s.began_at + interval '1 second'),
    (s.status, CASE WHEN s.status = 'running' THEN now() ELSE s.began_at + interval '1 minute' END)
) AS e (event, recorded_at);

INSERT INTO outcomes (operation_id, outcome, completed_at)
SELECT
    operation_id,
    jsonb_build_object('secret', n),
    began_at
FROM sample
WHERE status = 'succeeded';

INSERT INTO dead_letters (operation_id, error, moved_at)
SELECT
    operation_id,
    'secret ' || n,
    began_at
FROM sample
WHERE status = 'failed';

INSERT INTO idempotency_records (key, operation_id, status, created_at)
SELECT
    'request-' || n,
    operation_id,
    CASE WHEN status = 'running' THEN 'pending' ELSE 'finished' END,
    began_at
FROM sample;

DROP TABLE sample;
