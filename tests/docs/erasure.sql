CREATE TABLE users (id bigint PRIMARY KEY, email text, invited_by bigint REFERENCES users ON DELETE SET NULL);
CREATE TABLE sessions (user_id bigint REFERENCES users ON DELETE CASCADE);
CREATE TABLE comments (author_id bigint REFERENCES users, body text);
CREATE TABLE payouts (user_id bigint, amount numeric);
INSERT INTO users VALUES (42, 'someone@example.com', null), (43, 'other@example.com', 42);
INSERT INTO sessions VALUES (42);
INSERT INTO comments VALUES (42, 'hello');
INSERT INTO payouts VALUES (42, 10);
