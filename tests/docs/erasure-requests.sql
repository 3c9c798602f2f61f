CREATE TABLE users (id integer PRIMARY KEY, name text, email text);
CREATE TABLE comments (id integer PRIMARY KEY, user_id integer NOT NULL REFERENCES users, body text);
CREATE TABLE invoices (id integer PRIMARY KEY, user_id integer NOT NULL REFERENCES users, issued_at timestamptz);
INSERT INTO users VALUES (42, 'user 42', 'u42@example.com'), (43, 'user 43', 'u43@example.com');
INSERT INTO comments VALUES (1, 42, 'first'), (2, 43, 'second');
INSERT INTO invoices VALUES (1, 42, now() - interval '8 years'), (2, 43, now());
