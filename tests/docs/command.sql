CREATE TABLE executions (id bigint PRIMARY KEY, user_id bigint, created_at timestamptz);
INSERT INTO executions (id, user_id, created_at) VALUES (1, 42, '2020-01-01');
SELECT retention.set_delete_policy('execution', 'executions', clock => 'created_at', keep => '90 days');
SELECT retention.set_subject('executions', 'user', 'user_id');
