CREATE TABLE journal AS SELECT now() - interval '40 days' AS recorded_at;
SELECT retention.set_delete_policy('journal', 'journal', clock => 'recorded_at', keep => '30 days');
