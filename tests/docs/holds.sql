CREATE TABLE executions (id bigint PRIMARY KEY, user_id bigint, created_at timestamptz);
CREATE TABLE steps (execution_id bigint REFERENCES executions ON DELETE CASCADE);
CREATE TABLE reviews (execution_id bigint REFERENCES executions ON DELETE SET NULL);
CREATE TABLE messages (sender_id bigint, envelope jsonb);
CREATE TABLE clicks (clicked_at timestamptz);

INSERT INTO executions VALUES (1, 42, '2020-01-01'), (2, 42, '2020-01-01'), (3, 7, '2020-01-01');
INSERT INTO steps VALUES (1), (1), (2), (3);
INSERT INTO messages VALUES (7, '{"to": 42}');

SELECT retention.set_delete_policy('execution', 'executions', clock => 'created_at', keep => '90 days');
SELECT retention.set_delete_policy('click', 'clicks', clock => 'clicked_at', keep => '7 days');

CREATE TABLE users (id bigint PRIMARY KEY);
CREATE TABLE expenses (approved_by bigint NOT NULL REFERENCES users);
