CREATE TABLE executions AS SELECT now() - interval '40 days' AS created_at;
SELECT retention.set_delete_policy('execution', 'executions', clock => 'created_at', keep => '9 days');
SELECT retention.set_archive('execution', keep => '7 days');
CALL retention.purge(confirm => true, actor => 'dba', policy_ref => 'v1');
