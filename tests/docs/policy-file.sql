CREATE TABLE executions (id bigint PRIMARY KEY, user_id bigint, title text, input jsonb, created_at timestamptz);
CREATE TABLE execution_logs (execution_id bigint, line text);
