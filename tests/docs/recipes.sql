-- In each table, the rows with an id under 10 are the ones that its recipe removes.
CREATE FUNCTION ago(days integer) RETURNS timestamptz
LANGUAGE sql AS $$ SELECT now() - make_interval(days => days) $$;

CREATE TABLE documents (id integer PRIMARY KEY, deleted_at timestamptz);
INSERT INTO documents VALUES (1, ago(31)), (10, ago(29)), (11, null);

CREATE TABLE orders (
    id integer PRIMARY KEY,
    placed_at timestamptz NOT NULL,
    customer_id integer,
    ip inet DEFAULT '192.0.2.1',
    email text NOT NULL DEFAULT 'a@example.com',
    anonymized_at timestamptz
);
INSERT INTO orders (id, placed_at, customer_id)
VALUES (1, ago(4000), 1), (10, ago(91), 1), (11, ago(89), 1), (12, ago(4000), 2);

CREATE TABLE tenants (id integer PRIMARY KEY, keep_activity interval);
CREATE TABLE activity (id integer PRIMARY KEY, tenant_id integer REFERENCES tenants, at timestamptz);
INSERT INTO tenants VALUES (1, '1 day'), (2, '30 days'), (3, null), (4, '9 years');
INSERT INTO activity VALUES
(1, 1, ago(8)), (10, 1, ago(6)), (2, 2, ago(31)), (11, 2, ago(29)),
(3, 3, ago(400)), (12, 3, ago(300)), (4, 4, ago(400));

CREATE TABLE messages (id integer PRIMARY KEY, conversation_id integer, sent_at timestamptz);
INSERT INTO messages VALUES (1, 1, ago(500)), (2, 1, ago(400)), (10, 2, ago(500)), (11, 2, ago(3));

CREATE TABLE revisions (id integer PRIMARY KEY, page_id integer, saved_at timestamptz);
INSERT INTO revisions VALUES
(1, 1, ago(200)), (10, 1, ago(4)), (11, 1, ago(3)), (12, 1, ago(2)), (13, 1, ago(1)), (14, 2, ago(200));

CREATE TABLE uploads (id integer PRIMARY KEY, uploaded_at timestamptz);
CREATE TABLE attachments (id integer PRIMARY KEY, upload_id integer REFERENCES uploads);
INSERT INTO uploads VALUES (1, ago(2)), (10, ago(2)), (11, now());
INSERT INTO attachments VALUES (10, 10);

CREATE TABLE outbox (id integer PRIMARY KEY, published_ms bigint NOT NULL);
INSERT INTO outbox VALUES
(1, extract(EPOCH FROM ago(4)) * 1000), (10, extract(EPOCH FROM ago(2)) * 1000), (11, 0);
