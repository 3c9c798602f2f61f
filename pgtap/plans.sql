-- The plan says what a purge would do, and writes nothing. plan_subjects() gives the same by subject.
BEGIN;
SELECT plan(10);

CREATE TABLE journal (op text, written_at timestamptz);
INSERT INTO journal VALUES
('a', '2020-01-01Z'), ('a', '2020-01-10Z'), ('b', '2020-02-01Z'),
('live', '2020-01-01Z'), ('live', now() - interval '10 days'), ('undated', null);
SELECT retention.set_delete_policy('journal', 'journal', clock => 'written_at', keep => '30 days', group_by => 'op');
SELECT retention.set_subject('journal', 'operation', 'op');

PREPARE candidates AS SELECT subject_id FROM retention.plan_subjects('journal');
PREPARE counts AS SELECT
    affected::integer,
    held::integer,
    no_clock::integer
FROM retention.plan();

SELECT results_eq('counts', 'VALUES (3, 0, 1)', 'a group expires by its newest row, and a row with no clock stays');

SELECT results_eq(
    $$SELECT subject_kind, subject_id, affected::integer, counts_from, eligible_at
      FROM retention.plan_subjects('journal') LIMIT 1$$,
    $$VALUES ('operation', 'a', 2, timestamptz '2020-01-10Z', timestamptz '2020-02-09Z')$$,
    'each subject is listed with the time that it counts from, and the time that it expired'
);

SELECT retention.place_hold('operation', 'a', reason => 'LIT-7', actor => 'legal');
SELECT results_eq('counts', 'VALUES (1, 2, 1)', 'a hold moves rows from affected to held');
SELECT results_eq('candidates', ARRAY['b'], 'a held subject is no candidate');

SELECT retention.release_hold(max(hold_id), reason => 'closed', actor => 'legal') FROM retention.holds;
SELECT results_eq('candidates', ARRAY['a', 'b'], 'once it is released, it is one again');

SELECT results_eq(
    $$SELECT subject_id, eligible_at - counts_from
      FROM retention.plan_subjects('journal', keep => '{"journal": "7 days"}')$$,
    $$VALUES ('a', interval '7 days'), ('b', '7 days'), ('live', '7 days')$$,
    'keep shows the effect of a shorter period'
);
SELECT results_eq(
    $$SELECT subject_id FROM retention.plan_subjects('journal', as_of => now() + interval '21 days')$$,
    ARRAY['a', 'b', 'live'],
    'as_of shows what will have expired by a later time'
);

SELECT retention.set_subject('journal', 'operation', 'op', audit => false);
SELECT results_eq('candidates', ARRAY[null::text], 'ids that are kept out of the audit are not listed');

SELECT throws_ok($$SELECT retention.plan_subjects('jornal')$$, '42704', 'policy "jornal" does not exist');

SET LOCAL transaction_read_only = on;
SELECT lives_ok($$SELECT retention.plan(), retention.plan_subjects('journal')$$, 'neither writes anything');

ROLLBACK;
