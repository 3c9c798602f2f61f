-- hold_coverage() counts the rows that one hold covers, and lists what the hold does not reach.
BEGIN;
SELECT plan(8);

CREATE TABLE orders (id integer PRIMARY KEY, buyer integer, seller integer, placed_at timestamptz);
CREATE TABLE items (
    id integer PRIMARY KEY,
    order_id integer REFERENCES orders ON DELETE CASCADE,
    part_of integer REFERENCES items ON DELETE CASCADE
);
CREATE TABLE reviews (order_id integer CONSTRAINT about REFERENCES orders ON DELETE SET NULL);
CREATE TABLE clicks (clicked_at timestamptz);
INSERT INTO orders VALUES (1, 7, 7), (2, 8, 7), (3, 8, 8);
INSERT INTO items VALUES (1, 1, null), (2, 1, 1), (3, null, 2), (4, 3, null);
SELECT retention.set_subject('orders', 'user', 'buyer');
SELECT retention.set_subject('orders', 'user', 'seller');
SELECT retention.set_delete_policy('order', 'orders', clock => 'placed_at', keep => '1 year');
SELECT retention.set_delete_policy('click', 'clicks', clock => 'clicked_at', keep => '1 day');

-- Holds 1 to 3 are on users 7 to 9, and hold 4 is on a table.
SELECT retention.place_hold('user', id::text, reason => 'LIT-7', actor => 'legal') FROM generate_series(7, 9) AS id;
SELECT retention.place_table_hold('orders', reason => 'SEC-2', actor => 'soc');

PREPARE covered AS SELECT
    target,
    covered::integer
FROM retention.hold_coverage($1)
WHERE note IS null;

SELECT results_eq(
    'EXECUTE covered(1)', $$VALUES ('public.items', 3), ('public.orders', 2)$$,
    'each row is counted once, with all that it owns, and for this hold alone'
);
SELECT results_eq(
    'EXECUTE covered(3)', $$VALUES ('public.items', 0), ('public.orders', 0)$$, 'zero everywhere suggests a mistyped id'
);
SELECT results_eq(
    'EXECUTE covered(4)', $$VALUES ('public.items', 4), ('public.orders', 3)$$,
    'a table hold covers the table and what it owns'
);
SELECT results_eq(
    $$SELECT target, policy, note LIKE '%foreign key "about"%' FROM retention.hold_coverage(1) WHERE note IS NOT NULL$$,
    $$VALUES ('public.reviews', NULL, true), ('public.clicks', 'click', false)$$,
    'the keys and the policies that it does not reach are listed'
);

CREATE ROLE coverage_reader;
SELECT retention.grant_access('coverage_reader', 'holder');
SET LOCAL ROLE coverage_reader;
SELECT results_eq(
    'EXECUTE covered(1)', $$VALUES ('public.items', 3), ('public.orders', 2)$$, 'a holder needs no right on the tables'
);
RESET ROLE;

SELECT retention.release_hold(2, reason => 'closed', actor => 'legal');
SELECT results_eq(
    'SELECT covered::integer, note FROM retention.hold_coverage(2)',
    $$VALUES (0, 'the hold was released, and covers nothing')$$
);
SELECT throws_ok('SELECT retention.hold_coverage(5)', '42704', 'hold 5 does not exist');

ALTER TABLE orders RENAME buyer TO customer;
SELECT results_eq(
    'SELECT left(note, 12) FROM retention.hold_coverage(1) WHERE policy IS NULL',
    ARRAY['not counted:', 'not counted:'],
    'a table that cannot be counted does not pass for empty'
);

ROLLBACK;
