-- What an operator built with 0.1.0, in its documented calls. Each row says what the next purge should do to it.
-- noqa: disable=AL03,CP01,LT09

CREATE TABLE users (id int PRIMARY KEY, history interval);
INSERT INTO users VALUES (1, '60 days'), (2, '60 days'), (3, '60 days');
CREATE TABLE orders (id int PRIMARY KEY, user_id int, at timestamptz, status text, fate text);
CREATE TABLE lines (order_id int REFERENCES orders ON DELETE CASCADE, fate text);
CREATE TABLE notes (order_id int, fate text);
CREATE TABLE refunds (order_id int, fate text);
CREATE TABLE sessions (user_id int, expires bigint, fate text);
CREATE TABLE journal (operation int, user_id int, at timestamptz, fate text);
CREATE TABLE revisions (id int PRIMARY KEY, app_id int, fate text);
CREATE TABLE messages (user_id int, at timestamp, fate text);
CREATE TABLE attachments (user_id int, at date, fate text);
CREATE TABLE payloads (user_id int, at timestamptz, body text, cleared_at timestamptz, fate text);
CREATE TABLE metrics (user_id int, at timestamptz NOT NULL, fate text) PARTITION BY RANGE (at);
CREATE TABLE metrics_2001 PARTITION OF metrics FOR VALUES FROM ('2001-01-01Z') TO ('2001-02-01Z');
CREATE TABLE frozen (at timestamptz, fate text);

SELECT retention.configure(actor => 'system:retention', policy_ref => 'v1', purge_interval => '1 hour');
SELECT retention.set_subject(t.name::regclass, 'user', 'user_id')
FROM unnest('{orders, sessions, journal, messages, attachments, payloads, metrics}'::text[]) AS t (name);
SELECT retention.set_link('orders', 'notes', 'delete', match => 'c.order_id = p.id');
SELECT retention.set_link('orders', 'refunds', 'protect', match => 'c.order_id = p.id');
SELECT retention.set_delete_policy('order', 'orders', clock => 'at', keep => '90 days', only_if => 'status = ''done''');
SELECT retention.set_delete_policy('session', 'sessions', expires_at => 'expires', clock_unit => 's');
SELECT retention.set_delete_policy('journal', 'journal', clock => 'at', keep => '90 days', group_by => 'operation');
SELECT retention.set_delete_policy('revision', 'revisions', keep_newest => 2, per => 'app_id', order_by => 'id');
SELECT retention.set_delete_policy(
    'message', 'messages', clock => 'at', time_zone => 'Europe/Paris', keep => '1 year', min_keep => '30 days',
    row_keep => '(SELECT history FROM users WHERE id = t.user_id)'
);
SELECT retention.set_delete_policy(
    'attachment', 'attachments', clock => 'at', time_zone => 'UTC', keep_as_long_as => ARRAY['order']
);
SELECT retention.set_clear_policy(
    'payload', 'payloads', clock => 'at', keep => '90 days', columns => ARRAY['body'], stamp => 'cleared_at'
);
SELECT retention.set_partition_policy('metric', 'metrics', keep => '1 year', every => '1 month');
SELECT retention.set_delete_policy('frozen', 'frozen', clock => 'at', keep => '90 days');

INSERT INTO orders VALUES (100, 3, '2001-01-01', 'done', 'gone');
INSERT INTO lines VALUES (100, 'gone');
INSERT INTO metrics VALUES (3, '2001-01-15', 'gone');
CALL retention.purge(confirm => true);
CALL retention.maintain();

SELECT retention.place_hold('user', '1', reason => 'LIT-7', actor => 'legal');
SELECT retention.release_hold(retention.place_hold('user', '2', 'LIT-8', 'legal'), 'settled', 'legal');
SELECT retention.place_table_hold('frozen', reason => 'LIT-9', actor => 'legal');
SELECT retention.guard('orders');
SELECT retention.pause(reason => 'under review', policies => ARRAY['frozen']);

-- User 1 is held.
CREATE TEMPORARY VIEW sample AS
SELECT
    row_number() OVER (ORDER BY u.id, age.days) AS id,
    u.id AS user_id,
    now() - age.days * interval '1 day' AS at,
    CASE WHEN u.id = 1 OR age.days = 0 THEN 'stays' ELSE 'goes' END AS fate
FROM users AS u CROSS JOIN (VALUES (0), (100)) AS age (days);

INSERT INTO orders SELECT id, user_id, at, 'done', fate FROM sample;
INSERT INTO orders VALUES (7, 3, '2001-01-01', 'open', 'stays'), (8, 3, '2001-01-01', 'done', 'stays');
INSERT INTO refunds VALUES (8, 'stays');
INSERT INTO lines SELECT id, fate FROM orders;
INSERT INTO notes SELECT id, fate FROM orders;
INSERT INTO sessions SELECT user_id, extract(epoch FROM at + interval '1 day'), fate FROM sample;
INSERT INTO journal SELECT id, user_id, at, fate FROM sample;
INSERT INTO journal VALUES (5, 3, '2001-01-01', 'stays');
INSERT INTO revisions SELECT n, 1, CASE WHEN n > 8 THEN 'stays' ELSE 'goes' END FROM generate_series(1, 10) AS n;
INSERT INTO messages SELECT user_id, at, fate FROM sample;
INSERT INTO attachments SELECT user_id, at, fate FROM sample;
INSERT INTO payloads SELECT user_id, at, 'secret', null, replace(fate, 'goes', 'cleared') FROM sample;
CREATE TABLE metrics_2002 PARTITION OF metrics FOR VALUES FROM ('2002-01-01Z') TO ('2002-02-01Z');
CREATE TABLE metrics_2003 PARTITION OF metrics FOR VALUES FROM ('2003-01-01Z') TO ('2003-02-01Z');
INSERT INTO metrics VALUES (3, '2002-01-15', 'goes'), (1, '2003-01-15', 'stays'), (3, now(), 'stays');
INSERT INTO frozen VALUES ('2001-01-01', 'stays');
