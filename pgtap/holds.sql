-- Placing and releasing holds, and how their ids match. A purge commits, so here the plan shows what is held.
BEGIN;
SET LOCAL client_min_messages = error;
SELECT no_plan();

CREATE FUNCTION hold(kind text, id text) RETURNS bigint LANGUAGE sql
AS $$ SELECT retention.place_hold(kind, id, reason => 'LIT-7', actor => 'legal') $$;

-- Releases the nth hold of this file.
CREATE FUNCTION release(nth int) RETURNS void LANGUAGE sql
AS $$ SELECT retention.release_hold(min(hold_id) + nth - 1, 'closed', 'legal') FROM retention.holds $$;

-- The ids of a table's rows that a hold keeps.
CREATE FUNCTION held(target regclass) RETURNS int[] LANGUAGE plpgsql AS $$
DECLARE
    ids int[];
BEGIN
    EXECUTE format('SELECT array_agg(id ORDER BY id) FROM %s', target) INTO ids;
    RETURN ARRAY(
        SELECT id FROM unnest(ids) AS id
        WHERE EXISTS (SELECT FROM retention.why(target, 't.id = ' || id) AS w WHERE w.state = 'held'));
END
$$;

-- Three events that have all expired. The third belongs to nobody.

CREATE TABLE events (id int, sender bigint, recipient bigint, sent_at timestamptz DEFAULT '2020-01-01');
INSERT INTO events VALUES (1, 7, 8), (2, 8, 7), (3, null, null);
SELECT retention.set_subject('events', 'user', 'sender');
SELECT retention.set_delete_policy('event', 'events', clock => 'sent_at', keep => '30 days');

SELECT throws_like($$SELECT hold('usr', '7')$$, 'no table has a subject of kind "usr"', 'a mistyped kind is refused');
SELECT throws_like($$SELECT hold('user', 'seven')$$, '%cannot be the id%', 'so is an id that no row could have');
SELECT throws_like($$SELECT hold('user', ' ')$$, 'id is missing%', 'and an empty one');
SELECT
    throws_like(
        $$SELECT retention.place_hold('user', '7', '', 'legal')$$, 'reason is missing%', 'a hold needs a reason'
    );
SELECT throws_like($$SELECT retention.place_hold('user', '7', 'LIT-7')$$, 'actor is missing%', 'and an actor');
SELECT throws_like(
    $$SELECT retention.place_hold('user', '7', 'LIT-7', 'legal', 'gdpr')$$, '%no hold category%',
    'and a category from the list'
);
SELECT is_empty('SELECT FROM retention.holds', 'none of those left a hold');

SELECT hold('user', '7');
SELECT hold('user', '7');
SELECT is(held('events'), '{1}', 'a hold keeps the rows of its subject');
SELECT
    results_eq(
        $$SELECT affected::int, held::int FROM retention.plan()$$, 'VALUES (2, 1)', 'the plan counts them apart'
    );

SELECT retention.set_subject('events', 'user', 'recipient');
SELECT is(held('events'), '{1, 2}', 'it covers every column of its kind, even one that is declared later');
SELECT throws_like(
    $$SELECT retention.drop_subject('events', 'user', 'recipient')$$, 'active holds%',
    'a subject that it relies on cannot be dropped'
);

SELECT release(1);
SELECT is(held('events'), '{1, 2}', 'two holds on one id are independent');
SELECT throws_like('SELECT release(1)', '%already released', 'a hold is released once');
SELECT throws_like('SELECT release(999)', '%does not exist', 'and only if it exists');
SELECT release(2);
SELECT is(held('events'), '{}', 'the rows are free once the last is released');
SELECT results_eq(
    'SELECT placed_by, released_by, active FROM retention.holds',
    $$VALUES ('legal', 'legal', false), ('legal', 'legal', false)$$, 'released holds stay on record'
);
SELECT lives_ok($$SELECT retention.drop_subject('events', 'user', 'recipient')$$, 'now the subject can be dropped');

-- One kind can have ids of several types. A hold reaches those that its id fits.

CREATE TABLE mails (args jsonb);
SELECT retention.set_subject('mails', 'user', $$args ->> 'user'$$);
SELECT hold('user', 'ann');
SELECT hold('user', '8');
SELECT is(held('events'), '{2}', 'an id that is no number does not upset a table whose ids are');

-- An id is compared in the type of its column, so it matches however it is typed.

CREATE FUNCTION id_matches(id_type text, stored text, typed text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    name constant text := 'ids_' || md5(id_type || typed);
BEGIN
    EXECUTE format('CREATE TABLE %I (id int, who %s, at timestamptz DEFAULT ''2020-01-01'')', name, id_type);
    EXECUTE format('INSERT INTO %I VALUES (1, %L), (2, NULL)', name, stored);
    PERFORM retention.set_subject(name::regclass, name, 'who');
    PERFORM retention.set_delete_policy(name, name::regclass, clock => 'at', keep => '30 days');
    PERFORM hold(' ' || upper(name), typed);
    RETURN is(held(name::regclass), '{1}', format('%s holds the %s %L', to_json(typed), id_type, stored));
END
$$;

SELECT id_matches(spelling.id_type, spelling.stored_id, spelling.typed_id)
FROM (
    VALUES
    ('bigint', '7', '007'),
    ('integer', '-7', '-07'),
    ('uuid', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'),
    ('uuid', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{a0eebc999c0b4ef8bb6d6bb9bd380a11}'),
    ('uuid', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', e' a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11\r\n'),
    ('text', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', e'\u00a0A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11 '),
    ('varchar(3)', ' 7', ' 7'),
    ('char(3)', '77', '77'),
    ('text', 'NULL', 'NULL')
) AS spelling (id_type, stored_id, typed_id);

-- A hold on a table keeps all its rows, and all that they own.

CREATE TABLE cases (id int PRIMARY KEY);
CREATE TABLE notes (id int, case_id int REFERENCES cases ON DELETE CASCADE, written_at timestamptz);
INSERT INTO cases VALUES (1);
INSERT INTO notes VALUES (1, 1, '2020-01-01'), (2, null, '2020-01-01');
SELECT retention.set_delete_policy('note', 'notes', clock => 'written_at', keep => '30 days');
SELECT retention.place_table_hold('cases', reason => 'SEC-2', actor => 'soc');
SELECT is(held('notes'), '{1}', 'a table''s hold passes to the rows that it owns');
ALTER TABLE cases RENAME TO old_cases;
SELECT is(held('notes'), '{1}', 'and follows a rename');

SELECT finish();
ROLLBACK;
