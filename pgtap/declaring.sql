-- Declaring a policy again: what changes nothing, what needs an approval, and what the refusal counts.
BEGIN;
SELECT no_plan();

CREATE TABLE events (id integer, at timestamptz, seen timestamptz, x integer);
INSERT INTO events (id, at) VALUES
(1, now() - interval '20 days'), (2, now() - interval '25 days'), (3, now() - interval '400 days');

-- SQL that declares the policy "p" on events, with these further arguments.
CREATE FUNCTION declaring(arguments text)
RETURNS text
LANGUAGE sql
AS $$ SELECT format('SELECT retention.set_delete_policy(''p'', ''events'', %s)', arguments) $$;

CREATE VIEW history AS
SELECT
    change,
    before,
    approval,
    db_user,
    removes_more,
    wal_position
FROM retention.policy_history
WHERE name = 'p'
ORDER BY change_id;

SELECT lives_ok(declaring($$'at', '1 year', 'x IS NULL', min_keep => '7 days'$$), 'a new policy needs no approval');

-- So a migration can run twice.
SELECT lives_ok(declaring($$'t.AT', 'P12M', '(t.x  is null)', min_keep => '1w'$$), 'the same in other words');
SELECT results_eq('SELECT change FROM history', ARRAY['set'], 'is not a change');
SELECT is((SELECT only_if FROM retention.policies), 'x IS NULL', 'and the first wording stays');

-- A change that may remove more is refused, even if it would take no row today.
SELECT throws_like(declaring(c.arguments), format('%%would remove %s more rows now', c.more), c.description)
FROM (
    VALUES
    ($$'at', '10 days', 'x IS NULL', min_keep => '7 days'$$, 2, 'a shorter period'),
    ($$'at', '365 days', 'x IS NULL', min_keep => '7 days'$$, 0, 'a period that is shorter in a leap year'),
    ($$'coalesce(seen, at)', '1 year', 'x IS NULL', min_keep => '7 days'$$, 0, 'another clock'),
    ($$'at', '1 year', min_keep => '7 days'$$, 0, 'a condition taken away'),
    ($$'at', '1 year', 'x IS NULL', min_keep => '5 days'$$, 0, 'a lower bound')
) AS c (arguments, more, description);
SELECT results_eq('SELECT change FROM history', ARRAY['set'], 'a refusal leaves no trace');

SELECT lives_ok(declaring($$'at', '360 days', approval => 'CHG-1'$$), 'with an approval the change is made');
SELECT results_eq(
    $$SELECT before ->> 'keep', db_user = session_user, removes_more, wal_position <= pg_current_wal_insert_lsn()
    FROM history WHERE approval = 'CHG-1'$$,
    $$VALUES ('1 year', true, ARRAY['its period can be shorter', 'min_keep is lower', 'only_if has changed'], true)$$,
    'and the history says what it was, who changed it, why that needed approving, and where to restore to'
);

-- A change that can only keep more needs none.
SELECT lives_ok(declaring($$'at', '366 days'$$), 'a longer period');
SELECT lives_ok(declaring($$'at', '366 days', 'x = 1'$$), 'a first condition');
SELECT lives_ok(declaring($$'at', '366 days', 'x = 1', keep_newest => 1, order_by => 'id'$$), 'a first keep_newest');

-- Dropping a policy and declaring it afresh is no way round.
SELECT retention.drop_policy('p');
SELECT throws_like(declaring($$'at', '1 year'$$), '%needs an approval%', 'a dropped policy does not just come back');
SELECT lives_ok(declaring($$'at', '1 year', approval => 'CHG-2'$$), 'but it does with an approval');

-- A renamed column stops the policy, yet the rows that had expired are not counted as "more".
ALTER TABLE events RENAME at TO created_at;
SELECT throws_like(declaring($$'created_at', '1 year'$$), '%remove 0 more rows now', 'a pure rename');
SELECT throws_like(declaring($$'created_at', '10 days'$$), '%remove 2 more rows now', 'a rename and a shorter period');
ALTER TABLE events RENAME created_at TO at;

-- The count takes in the policies that are kept as long as this one.
CREATE TABLE copies AS SELECT at FROM events;
SELECT retention.set_delete_policy('follower', 'copies', 'at', keep_as_long_as => '{p}');
SELECT throws_like(declaring($$'at', '10 days'$$), '%remove 4 more rows now', 'two rows here, and two copies');

SELECT retention.set_clear_policy('clear', 'events', 'at', '1 year', '{x}');
SELECT throws_like(
    $$SELECT retention.set_clear_policy('clear', 'events', 'at', '1 year', '{x}', stamp => 'seen')$$,
    '%needs an approval%', 'a stamp overwrites one more column'
);

SELECT finish();
ROLLBACK;
