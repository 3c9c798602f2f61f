CREATE TABLE events (user_id bigint, created_at timestamptz NOT NULL DEFAULT now());
INSERT INTO events (user_id) VALUES (1);
CREATE TABLE messages (id bigint PRIMARY KEY, sent_at timestamptz NOT NULL);
CREATE TABLE attachments (message_id bigint REFERENCES messages ON DELETE CASCADE);
CREATE TABLE page_views (seen_at timestamptz);
