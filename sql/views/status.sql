CREATE OR REPLACE VIEW retention.status AS
SELECT
    s.policy,
    s.state,
    s.last_success,
    s.overdue_by,
    s.problem,
    s.type,
    s.target,
    s.last_attempt,
    s.next_purge,
    s.covered_until,
    s.last_tick,
    s.held,
    s.protected,
    s.no_clock
FROM retention._status() AS s;
COMMENT ON VIEW retention.status IS 'Each policy''s state: ok, waiting, behind, paused, failing or broken, and why.';

CREATE OR REPLACE VIEW retention.runs AS
SELECT
    r.run_id,
    r.started_by,
    r.started_at,
    r.finished_at,
    coalesce(r.outcome, retention._unfinished(r.run_id)) AS outcome,
    r.stop_reason,
    CASE WHEN r.outcome IS null AND retention._unfinished(r.run_id) = 'running' THEN r.waiting_for END AS waiting_for,
    totals.affected,
    totals.batches,
    totals.longest_batch,
    totals.problem,
    r.actor,
    r.policy_ref,
    r.approval,
    r.db_user::text AS db_user,
    r.plan_id,
    r.wal_position
FROM retention._run AS r
CROSS JOIN LATERAL (
    SELECT
        coalesce(sum(s.affected), 0)::bigint AS affected,
        coalesce(sum(s.batches), 0) AS batches,
        max(s.longest_batch) AS longest_batch,
        string_agg(s.policy || ': ' || s.problem, '; ' ORDER BY s.position) AS problem
    FROM retention._stage AS s
    WHERE s.run_id = r.run_id
) AS totals;
COMMENT ON VIEW retention.runs IS 'Each recent purge: running, done, stopped, failed or interrupted, and why it ended.';

CREATE OR REPLACE VIEW retention.run_policies AS
SELECT
    s.run_id,
    s.policy,
    coalesce(s.outcome, retention._unfinished(s.run_id)) AS outcome,
    s.problem,
    s.affected,
    s.batches,
    s.longest_batch,
    s.time_spent
FROM retention._stage AS s;
COMMENT ON VIEW retention.run_policies IS 'What each policy did in each recent run.';
