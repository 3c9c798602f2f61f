CREATE OR REPLACE VIEW retention.policies AS
SELECT
    p.name,
    p.type,
    p.target,
    coalesce(p.arguments ->> 'clock', p.arguments ->> 'expires_at') AS clock,
    p.compiled ->> 'keep' AS keep,
    (p.compiled -> 'keep_newest')::integer AS keep_newest,
    p.arguments ->> 'only_if' AS only_if,
    p.arguments,
    p.approval,
    p.author::text AS author,
    p.changed_at
FROM retention._policy AS p
WHERE p.name NOT IN (SELECT t.name FROM retention._archive_table AS t);
COMMENT ON VIEW retention.policies IS 'Each policy, with all its arguments as they were written.';

CREATE OR REPLACE VIEW retention.subjects AS
SELECT
    s.target,
    s.kind,
    s.id,
    s.type,
    s.audit,
    s.position,
    -- An update can keep a view only if its columns keep their collations.
    s.author COLLATE "C" AS author, -- noqa: RF03
    s.declared
FROM retention._subjects() AS s;
COMMENT ON VIEW retention.subjects IS
'Whom the rows of each table belong to, as declared or by a foreign key to a subject''s id column.';

CREATE OR REPLACE VIEW retention.links AS
SELECT
    l.parent,
    l.child,
    l.action,
    l.foreign_key,
    l.match,
    l.author::text AS author,
    l.holds,
    l.is_recursive AS recursive -- noqa: RF04
FROM retention._link AS l;
COMMENT ON VIEW retention.links IS 'Relations that override foreign keys, or stand in for them.';

CREATE OR REPLACE VIEW retention.policy_history AS
SELECT
    h.change_id,
    h.changed_at,
    h.object,
    h.name,
    h.change,
    h.before,
    h.after,
    h.approval,
    h.db_user::text AS db_user,
    h.wal_position,
    h.removes_more
FROM retention._history AS h;
COMMENT ON VIEW retention.policy_history IS
'Every change to a declaration, setting, guard, level, pause or schedule: who, what, when, and the WAL position.';

CREATE OR REPLACE VIEW retention.holds AS
SELECT
    h.hold_id,
    h.kind,
    h.subject_id,
    h.target,
    h.released_at IS null AS active,
    h.category,
    h.reason,
    h.placed_by,
    h.placed_at,
    h.placed_db_user::text AS placed_db_user,
    h.released_by,
    h.released_at,
    h.release_reason,
    h.released_db_user::text AS released_db_user
FROM retention._hold AS h;
COMMENT ON VIEW retention.holds IS 'Every hold, active or released, with who placed and released it.';
