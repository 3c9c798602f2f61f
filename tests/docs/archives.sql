CREATE TABLE orders (id bigint PRIMARY KEY, user_id bigint, placed_at timestamptz);
CREATE TABLE order_lines (order_id bigint NOT NULL REFERENCES orders ON DELETE CASCADE, item text);
INSERT INTO orders VALUES (1, 42, '2001-01-01');
INSERT INTO order_lines VALUES (1, 'pencil');
SELECT retention.set_subject('orders', 'user', 'user_id');
