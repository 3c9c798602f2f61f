CREATE TABLE executions (id bigint PRIMARY KEY, user_id bigint, created_at timestamptz);
INSERT INTO executions (id, user_id, created_at) VALUES (1, 42, '2020-01-01'), (2, 42, now());
SELECT retention.set_delete_policy('execution', 'executions', clock => 'created_at', keep => '90 days');
SELECT retention.configure(actor => 'dba', policy_ref => 'v1');
SELECT retention.set_subject('executions', 'user', 'user_id');
