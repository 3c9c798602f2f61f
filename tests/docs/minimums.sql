CREATE TABLE invoices (id bigint PRIMARY KEY, issued_at timestamptz, email text);
INSERT INTO invoices SELECT
    n,
    now() - n * interval '3 years' AS issued_at
FROM generate_series(1, 3) AS n;
