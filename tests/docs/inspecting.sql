CREATE TABLE executions (id bigint PRIMARY KEY, user_id bigint, created_at timestamptz);
CREATE TABLE steps (execution_id bigint REFERENCES executions ON DELETE CASCADE);
CREATE TABLE invoices (execution_id bigint REFERENCES executions, issued_on date);

INSERT INTO executions VALUES (1, 7, '2020-01-01Z'), (2, 42, '2020-01-01Z'), (3, 8, '2020-01-01Z');
INSERT INTO invoices VALUES (3, '2020-02-01');

SELECT retention.set_subject('executions', 'user', 'user_id');
SELECT retention.set_delete_policy('execution', 'executions', clock => 'created_at', keep => '90 days');
SELECT retention.place_hold('user', '42', reason => 'LIT-7', actor => 'legal');
