CREATE TABLE events (user_id bigint, created_at timestamptz NOT NULL DEFAULT now());
INSERT INTO events (user_id) VALUES (1);
