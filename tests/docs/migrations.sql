CREATE TABLE sessions (id bigint PRIMARY KEY, seen_at timestamptz);
SELECT retention.set_delete_policy('sessions', 'sessions', clock => 'seen_at', keep => '30 days');
