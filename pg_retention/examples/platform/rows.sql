-- Sample rows, dated from now. Each is half a step away from any cutoff, so that the same rows
-- have expired a few minutes later.

-- Each INSERT names its columns, so the values need no names of their own.
-- noqa: disable=AL03,AM04

INSERT INTO users (id, name)
SELECT
    n,
    'user ' || n
FROM generate_series(1, 50) AS n;

INSERT INTO scripts (id, user_id, name)
VALUES (1, 1, 'nightly report'), (2, 2, 'webhook'), (3, 42, 'import');

-- 60, 10 and 55 superseded versions, and a current one each.
INSERT INTO script_versions (script_id, user_id, source, superseded_at)
SELECT
    s.id,
    s.user_id,
    'print(' || n || ')',
    CASE WHEN n > 0 THEN now() - n * interval '1 day' END
FROM scripts AS s
CROSS JOIN generate_series((ARRAY[60, 10, 55])[s.id], 0, -1) AS n
ORDER BY n DESC;

INSERT INTO revisions (app_id, user_id, manifest)
SELECT
    app AS app_id,
    app AS user_id,
    jsonb_build_object('revision', n)
FROM generate_series(1, 3) AS app
CROSS JOIN generate_series(1, 10 * app + 5) AS n
ORDER BY n;

-- Every tenth execution never had a payload.
INSERT INTO executions (id, user_id, status, input, output, created_at)
SELECT
    n,
    n % 50 + 1,
    'succeeded',
    CASE WHEN n % 10 <> 0 THEN jsonb_build_object('argument', n) END,
    CASE WHEN n % 10 <> 0 THEN jsonb_build_object('result', n) END,
    now() - (n - 0.5) * interval '2 hours'
FROM generate_series(1, 1800) AS n;

INSERT INTO execution_steps (execution_id, input, output, created_at)
SELECT
    e.id,
    e.input,
    e.output,
    e.created_at
FROM executions AS e
CROSS JOIN generate_series(1, 2);

-- The months gone by. The policy adopts these and creates the ones to come.
DO $$
DECLARE
    month timestamp;
BEGIN
    FOR back IN 0..3 LOOP
        month := date_trunc('month', now() AT TIME ZONE 'UTC') - back * interval '1 month';
        EXECUTE format(
            'CREATE TABLE %I PARTITION OF log_lines FOR VALUES FROM (%L) TO (%L)',
            to_char(month, '"log_lines_p"YYYY_MM'),
            month AT TIME ZONE 'UTC', (month + interval '1 month') AT TIME ZONE 'UTC');
    END LOOP;
END
$$;

-- User 42 has no lines in the oldest month, which can be dropped whole even under a hold.
INSERT INTO log_lines (execution_id, user_id, stream, line, created_at)
SELECT
    e.id,
    e.user_id,
    stream,
    'a line on ' || stream,
    e.created_at
FROM executions AS e
CROSS JOIN unnest(ARRAY['stdout', 'stderr', 'log']) AS stream
WHERE
    e.created_at AT TIME ZONE 'UTC' >= date_trunc('month', now() AT TIME ZONE 'UTC')
    - CASE WHEN e.user_id = 42 THEN interval '2 months' ELSE interval '3 months' END;

-- Finished tasks, then tasks that failed long ago and are queued again, then future ones.
INSERT INTO async_tasks (id, user_id, status, result, run_at, finished_at)
SELECT
    n,
    n % 50 + 1,
    CASE WHEN n > 200 THEN 'queued' WHEN n % 7 = 0 THEN 'failed' ELSE 'succeeded' END,
    jsonb_build_object('result', n),
    now() + CASE WHEN n > 210 THEN n ELSE -2 * n END * interval '1 hour',
    CASE WHEN n <= 210 THEN now() - (n - 0.5) * interval '2 hours' END
FROM generate_series(1, 220) AS n;

INSERT INTO im_messages (id, user_id, body, created_at)
SELECT
    n,
    n % 50 + 1,
    'message ' || n,
    now() - (n - 0.5) * interval '3 hours'
FROM generate_series(1, 1200) AS n;

INSERT INTO im_peers (id, user_id, context, created_at, last_active_at)
SELECT
    n,
    n % 50 + 1,
    jsonb_build_object('peer', n),
    now() - interval '2 years',
    now() - (n - 0.5) * interval '48 hours'
FROM generate_series(1, 150) AS n;

INSERT INTO audit_log (id, user_id, event, created_at)
SELECT
    n,
    n % 50 + 1,
    'role changed',
    now() - (n - 0.5) * interval '24 hours'
FROM generate_series(1, 500) AS n;

INSERT INTO file_accesses (id, user_id, path, created_at)
SELECT
    n,
    n % 50 + 1,
    '/files/' || n,
    now() - (n - 0.5) * interval '6 hours'
FROM generate_series(1, 600) AS n;

INSERT INTO idempotency_keys (key, user_id, response, created_at)
SELECT
    'request-' || n,
    n % 50 + 1,
    jsonb_build_object('status', 200),
    now() - (n - 0.5) * interval '1 hour'
FROM generate_series(1, 72) AS n;

-- Half have expired.
INSERT INTO logins (id, user_id, expires_at)
SELECT
    n AS id,
    n AS user_id,
    now() + (n - 25.5) * interval '1 hour'
FROM generate_series(1, 50) AS n;

INSERT INTO oauth_states (id, user_id, expires_at)
SELECT * FROM logins;

INSERT INTO tickets (id, user_id, expires_at)
SELECT * FROM logins;

INSERT INTO mfa_challenges (id, user_id, expires_at)
SELECT * FROM logins;

INSERT INTO failed_logins (id, user_id, expires_at)
SELECT * FROM logins;
