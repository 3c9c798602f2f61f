-- A guard makes anyone's statement fail if it would take held rows, and lets every other statement through.
-- Each part builds its own tables. Whatever needs a second session is in tests/holds/.
BEGIN;
SET LOCAL client_min_messages = error;
SELECT no_plan();

CREATE FUNCTION hold(kind text, id text) RETURNS bigint LANGUAGE sql
AS $$ SELECT retention.place_hold(kind, id, reason => 'LIT-7', actor => 'legal') $$;

CREATE FUNCTION release_all() RETURNS void LANGUAGE sql
AS $$ SELECT retention.release_hold(hold_id, 'closed', 'legal') FROM retention.holds WHERE active $$;

CREATE FUNCTION refuses(statement text, why text) RETURNS text LANGUAGE sql
AS $$ SELECT throws_ok(statement, '23001', NULL, why) $$;

CREATE FUNCTION tables_of(guarded text) RETURNS SETOF text LANGUAGE sql
AS $$ SELECT substr(unnest(tables), 8) FROM retention.guards WHERE target = 'public.' || guarded $$;

-- A user owns orders, and an order owns notes. A review only refers to an order.

CREATE TABLE users (id int PRIMARY KEY);
CREATE TABLE orders (id int PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE);
CREATE TABLE notes (order_id int REFERENCES orders ON DELETE CASCADE, writer text);
CREATE TABLE reviews (order_id int REFERENCES orders ON DELETE SET NULL, critic int, stars int);
INSERT INTO users VALUES (1), (2), (3), (4);
INSERT INTO orders VALUES (10, 1), (20, 2), (30, 3), (40, 4);
INSERT INTO notes VALUES (10, null), (20, 'ann'), (30, 'bob');
INSERT INTO reviews VALUES (20, 8), (30, 9);
SELECT retention.set_subject('users', 'user', 'id');
SELECT retention.set_subject('notes', 'writer', 'upper(writer)');
SELECT retention.set_subject('reviews', 'critic', 'critic');
SELECT retention.guard('orders');

SELECT set_eq(
    $$SELECT tables_of('orders')$$, '{users, orders, notes, reviews}'::text[],
    'a guard also goes on the tables that a delete cascades from and to'
);

SELECT hold('user', '1');
SELECT refuses('DELETE FROM orders', 'one held row fails the whole statement');
SELECT refuses('DELETE FROM notes WHERE order_id = 10', 'a row that a held one owns stays');
SELECT refuses('DELETE FROM users WHERE id = 1', 'the owner stays');
SELECT refuses('MERGE INTO orders USING (SELECT) AS s ON id = 10 WHEN MATCHED THEN DELETE', 'MERGE is no way round');
SELECT refuses('TRUNCATE notes', 'nor is TRUNCATE');
SELECT refuses('DROP TABLE notes', 'nor DROP TABLE');
SELECT refuses($$DO 'BEGIN EXECUTE ''DROP TABLE no'' || ''tes''; END'$$, 'even in dynamic SQL');
SELECT refuses('DROP SCHEMA public CASCADE', 'nor DROP SCHEMA');
SELECT lives_ok('DELETE FROM users WHERE id = 4', 'another user goes, with her order');
SELECT release_all();

SELECT hold('writer', 'ANN');
SELECT refuses('DELETE FROM orders WHERE id = 20', 'an order stays if its cascade would take a held note');
SELECT refuses('ALTER TABLE notes DROP writer', 'the column by which the hold finds that note stays too');
INSERT INTO notes SELECT
    null AS order_id,
    'w' || n AS writer
FROM generate_series(1, 50500) AS n;
SELECT hold('writer', 'W9999');
SELECT refuses('DELETE FROM notes WHERE order_id IS NULL', 'a held row is found in the last chunk of a large delete');
SELECT release_all();

SELECT hold('critic', '8');
SELECT refuses('DELETE FROM orders WHERE id = 20', 'an order stays if a held review would lose its key');
SELECT lives_ok('UPDATE reviews SET stars = 5', 'the application''s own updates are not checked');
SELECT lives_ok('DELETE FROM orders WHERE id = 30', 'an unheld review may lose its key');
SELECT release_all();

SELECT retention.place_table_hold('notes', reason => 'SEC-2', actor => 'soc');
SELECT refuses('DELETE FROM orders WHERE id = 10', 'a hold on a whole table binds too');
SELECT release_all();

CREATE TABLE teams (id int PRIMARY KEY);
ALTER TABLE users ADD COLUMN team_id int REFERENCES teams ON DELETE CASCADE;
INSERT INTO teams VALUES (1);
UPDATE users SET team_id = 1;
SELECT retention.set_subject('teams', 'team', 'id');
SELECT hold('team', '1');
SELECT refuses('DELETE FROM teams', 'an owner that a migration adds is guarded at once');
SELECT release_all();

SELECT hold('user', '99');
SELECT lives_ok('TRUNCATE users CASCADE', 'TRUNCATE goes through where no row is covered');
SELECT lives_ok('DROP TABLE reviews', 'and so does DROP TABLE');
SELECT release_all();

-- Keys that do not cascade, as Django and Rails declare them.

CREATE TABLE customers (id int PRIMARY KEY);
CREATE TABLE invoices (id int PRIMARY KEY, customer_id int NOT NULL REFERENCES customers);
CREATE TABLE items (invoice_id int NOT NULL REFERENCES invoices DEFERRABLE INITIALLY DEFERRED);
INSERT INTO customers VALUES (1), (2);
INSERT INTO invoices VALUES (1, 1), (2, 2);
INSERT INTO items VALUES (1), (2);
SELECT retention.set_subject('customers', 'customer', 'id');
SELECT retention.guard('items');
SELECT hold('customer', '1');

SELECT set_eq(
    $$SELECT tables_of('items')$$, '{items, invoices}'::text[],
    'only its invoice says whose an item is, but an invoice says so itself, and customers need no trigger'
);
SELECT refuses(
    'DELETE FROM invoices WHERE id = 1; DELETE FROM items WHERE invoice_id = 1',
    'deleting the owner first, under a deferred key, does not free the item'
);
SELECT refuses(
    'WITH c AS (DELETE FROM customers), i AS (DELETE FROM invoices) DELETE FROM items',
    'nor does deleting all in one statement'
);
SELECT lives_ok(
    $$WITH c AS (DELETE FROM customers WHERE id = 2), i AS (DELETE FROM invoices WHERE id = 2)
      DELETE FROM items WHERE invoice_id = 2$$,
    'which works for another customer'
);
SELECT release_all();

-- Partitions, rows that own each other, links and inheritance.

CREATE TABLE lines (who int, part int) PARTITION BY LIST (part);
CREATE TABLE lines_1 PARTITION OF lines FOR VALUES IN (1);
SELECT retention.set_subject('lines', 'user', 'who');
SELECT retention.guard('lines');
CREATE TABLE lines_2 PARTITION OF lines FOR VALUES IN (2);
CREATE TABLE lines_3 (part int, who int);
ALTER TABLE lines ATTACH PARTITION lines_3 DEFAULT;
INSERT INTO lines VALUES (1, 1), (1, 2), (1, 3), (2, 1), (2, 2), (2, 3);

SELECT hold('user', '1');
SELECT refuses(command || name, command || name || ' is refused, though some partitions are newer than the guard')
FROM unnest('{"DELETE FROM ", "TRUNCATE "}'::text[]) AS command,
    unnest('{lines, lines_1, lines_2, lines_3}'::text[]) AS name;
SELECT refuses('ALTER TABLE lines DETACH PARTITION lines_2', 'a partition cannot take held rows out of its table');
SELECT lives_ok('DELETE FROM lines WHERE who = 2', 'the other rows of each partition go');
SELECT release_all();

SELECT retention.place_table_hold('lines_2', reason => 'SEC-2', actor => 'soc');
SELECT refuses('DELETE FROM lines WHERE part = 2', 'a hold on one partition keeps its rows');
SELECT lives_ok('TRUNCATE lines_1; DELETE FROM lines WHERE part = 3; DROP TABLE lines_1', 'and no others');
SELECT release_all();

CREATE TABLE posts (id int PRIMARY KEY, up int REFERENCES posts ON DELETE CASCADE, who int);
INSERT INTO posts VALUES (1, null, 1), (2, 1, 2), (3, 2, 3), (4, 3, 4), (5, 1, 5);
SELECT retention.set_subject('posts', 'user', 'who');
SELECT retention.guard('posts');
SELECT hold('user', '2');
SELECT refuses('DELETE FROM posts WHERE id = ' || id, 'post ' || id || ' is above, at or below a held reply')
FROM unnest('{1, 2, 4}'::int[]) AS id;
SELECT lives_ok('DELETE FROM posts WHERE id = 5', 'another branch of the thread goes');

CREATE TABLE mails (id int, who int);
CREATE TABLE bodies (mail_id int);
CREATE TABLE old_bodies () INHERITS (bodies);
INSERT INTO mails VALUES (1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (6, 6);
INSERT INTO old_bodies SELECT id FROM mails;
SELECT retention.set_subject('mails', 'user', 'who');
SELECT retention.guard('bodies');
SELECT retention.set_link('mails', 'bodies', 'delete', match => 'c.mail_id = p.id');
SELECT refuses('DELETE FROM ' || name, 'a link that is newer than the guard covers ' || name)
FROM unnest('{mails, bodies, old_bodies}'::text[]) AS name;

CREATE TABLE chats (id int PRIMARY KEY, who int);
CREATE TABLE turns (chat_id int REFERENCES chats ON DELETE CASCADE);
INSERT INTO chats VALUES (1, 1), (2, 2);
INSERT INTO turns VALUES (1), (2);
SELECT retention.set_subject('turns', 'user', '(SELECT who FROM chats WHERE id = t.chat_id)');
SELECT retention.guard('turns');
SELECT refuses('DELETE FROM chats WHERE id = 2', 'a subject''s subquery still finds the row that started the cascade');
SELECT lives_ok('DELETE FROM chats WHERE id = 1', 'and tells another user''s from it');

-- Migrations. User 2 is still held. A policy would stop at each of these, but the application must go on.

CREATE FUNCTION tells_apart(free int, why text) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT refuses('DELETE FROM bodies', why || ': the held row stays')
    UNION ALL
    SELECT lives_ok(format('DELETE FROM bodies AS b WHERE b::text = ''(%s)''', free), why || ': another goes')
$$;

ALTER TABLE mails RENAME TO letters;
ALTER TABLE letters RENAME COLUMN who TO sender;
SELECT tells_apart(1, 'the owner and its subject column are renamed');

CREATE SCHEMA post;
ALTER TABLE letters SET SCHEMA post;
ALTER SCHEMA post RENAME TO office;
ALTER TABLE bodies RENAME COLUMN mail_id TO letter_id;
SELECT tells_apart(3, 'the owner moves, and the link''s column is renamed');

ALTER TABLE office.letters ALTER COLUMN sender TYPE text, ALTER COLUMN id TYPE bigint;
SELECT tells_apart(4, 'the columns get other types');

CREATE TABLE mails (id int, who int);
INSERT INTO mails VALUES (5, 2);
SELECT refuses('DELETE FROM bodies WHERE letter_id = 5', 'a new table under the old name is honoured as well');

ALTER TABLE office.letters ADD COLUMN sender_id int;
UPDATE office.letters SET sender_id = sender::int;
SELECT refuses('ALTER TABLE office.letters DROP sender', 'the old column stays until the new one is declared');
SELECT retention.set_subject('office.letters', 'user', 'sender_id');
SELECT lives_ok('ALTER TABLE office.letters DROP sender', 'then it can');
SELECT tells_apart(6, 'the column is replaced');
SELECT release_all();

-- A minimum binds with no hold active, and through the same migrations.

CREATE TABLE clerks (id int PRIMARY KEY);
CREATE TABLE bills (
    id int,
    issued_at timestamptz,
    total int,
    typist int REFERENCES clerks ON DELETE SET NULL,
    signer int REFERENCES clerks ON DELETE SET NULL
);
INSERT INTO clerks VALUES (1), (2);
INSERT INTO bills VALUES (1, now(), 5, 1, 2), (2, '2001-01-01', 5, null, null), (3, now(), 0, null, null);
SELECT retention.guard('clerks');
SELECT retention.guard('bills');
SELECT retention.set_minimum('tax', 'bills', 'issued_at', '7 years', only_if => 'total > 0', clearable => '{typist}');
ALTER TABLE bills RENAME COLUMN typist TO typed_by;
SELECT lives_ok('DELETE FROM clerks WHERE id = 1', 'a key may be set to NULL if its column is clearable');
ALTER TABLE bills RENAME COLUMN issued_at TO dated_at;
ALTER TABLE bills RENAME COLUMN total TO amount;
ALTER TABLE bills RENAME TO receipts;
SELECT throws_like('DELETE FROM receipts WHERE id = 1', '%on hold or under a minimum', 'a young row stays');
SELECT lives_ok('DELETE FROM receipts WHERE id IN (2, 3)', 'an old one goes, and one that the filter leaves out');
SELECT refuses('DELETE FROM clerks WHERE id = 2', 'a key whose column is not clearable keeps its value');
SELECT refuses('ALTER TABLE receipts DROP dated_at', 'the minimum''s clock cannot be dropped');

-- Ids are compared in their type, however the hold spells them and whatever the session's settings.

CREATE TABLE ids (n bigint, u uuid, s text);
INSERT INTO ids (n) VALUES (7), (-7), (0), (70);
INSERT INTO ids (u) VALUES ('0a0ebc99-9c0b-4ef8-bb6d-6bb9bd380a11');
INSERT INTO ids (s) VALUES (e'\tann'), ('Ann'), ('a-nn');
SELECT retention.set_subject('ids', kind, kind) FROM unnest('{n, u, s}'::text[]) AS kind;
SELECT retention.guard('ids');
SELECT hold('n', '+007');
SELECT hold('n', '-00');
SELECT hold('u', '{0A0EBC999C0B4EF8BB6D6BB9BD380A11}');
SELECT hold('s', e'\tann');
SELECT refuses('DELETE FROM ids WHERE ' || held, held || ' is held')
FROM unnest(ARRAY['n = 7', 'n = 0', 'u IS NOT NULL', $$s = e'\tann'$$]) AS held;
SELECT lives_ok($$DELETE FROM ids WHERE n IN (-7, 70) OR s IN ('Ann', 'a-nn')$$, 'ids that only look alike are not');

CREATE TABLE days (since date, score float8);
INSERT INTO days VALUES ('2020-01-02', 0), (null, 0.30000000000000004);
SELECT retention.set_subject('days', 'day', 'since');
SELECT retention.set_subject('days', 'score', 'score');
SELECT retention.guard('days');
SELECT hold('day', '2020-01-02');
SELECT hold('score', '0.30000000000000004');
SET LOCAL datestyle = 'SQL, DMY';
SET LOCAL extra_float_digits = -5;
SET LOCAL quote_all_identifiers = on;
SET LOCAL standard_conforming_strings = off;
SELECT refuses('DELETE FROM days WHERE since IS NOT NULL', 'a date is held in any DateStyle');
SELECT refuses('DELETE FROM days WHERE since IS NULL', 'a number is held however few digits are printed');

SELECT finish();
ROLLBACK;
