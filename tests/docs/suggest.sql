CREATE TABLE messages (id bigint PRIMARY KEY, status text NOT NULL, sent_at bigint NOT NULL);
CREATE INDEX ON messages (sent_at);
CREATE TABLE message_bodies (message_id bigint NOT NULL, body text);
INSERT INTO messages
SELECT
    n,
    CASE WHEN n % 4 = 1 THEN 'queued' ELSE 'delivered' END AS status,
    extract(EPOCH FROM now() - (n - 0.5) * interval '24 hours') * 1000 AS sent_at
FROM generate_series(1, 400) AS n;
INSERT INTO message_bodies (message_id) SELECT id FROM messages;
