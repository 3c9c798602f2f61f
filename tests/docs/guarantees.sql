CREATE TABLE orders (customer_id integer, created_at timestamptz);
INSERT INTO orders VALUES (42, '2001-01-01'), (43, '2001-01-01');
SELECT retention.set_subject('orders', 'customer', 'customer_id');
SELECT retention.set_delete_policy('orders', 'orders', clock => 'created_at', keep => '1 year');
