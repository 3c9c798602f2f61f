CREATE TABLE executions (id bigint PRIMARY KEY, user_id bigint);
CREATE TABLE steps (execution_id bigint REFERENCES executions ON DELETE CASCADE);

INSERT INTO executions VALUES (1, 42), (2, 42), (3, 7);
INSERT INTO steps VALUES (1), (1), (2), (3);

SELECT retention.set_subject('executions', 'user', 'user_id');
