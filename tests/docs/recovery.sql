CREATE TABLE executions AS SELECT now() - interval '40 days' AS created_at;
SELECT retention.set_delete_policy('execution', 'executions', clock => 'created_at', keep => '90 days');
