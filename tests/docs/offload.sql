CREATE TABLE orders (id int PRIMARY KEY, user_id int, placed_at timestamptz);
INSERT INTO orders VALUES (1, 42, '2001-01-01');
SELECT retention.set_subject('orders', 'user', 'user_id');
SELECT retention.set_delete_policy('orders', 'orders', clock => 'placed_at', keep => '2 years');
SELECT retention.set_archive('orders', keep => '7 years');
CALL retention.purge(confirm => true, actor => 'dba', policy_ref => 'v1');
