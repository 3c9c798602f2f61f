CREATE TABLE orders (id integer PRIMARY KEY, customer_id integer, created_at timestamptz);
CREATE TABLE order_lines (order_id integer REFERENCES orders ON DELETE CASCADE, item integer);
CREATE INDEX ON order_lines (order_id);
INSERT INTO orders SELECT
    n,
    n % 100 AS customer_id,
    '2001-01-01' AS created_at
FROM generate_series(1, 1000) AS n;
INSERT INTO order_lines SELECT
    o.id,
    item
FROM orders AS o, generate_series(1, 3) AS item;
