CREATE TABLE journal AS SELECT
    42 AS user_id,
    now() - interval '40 days' AS recorded_at;
SELECT retention.set_subject('journal', 'user', 'user_id');
SELECT retention.set_delete_policy('journal', 'journal', clock => 'recorded_at', keep => '30 days');
CALL retention.purge(confirm => true, actor => 'dba', policy_ref => 'v1');
