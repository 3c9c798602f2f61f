-- Every batch and report looks up the declarations of its tables. Without these, a run of many
-- policies would read all declarations once for each.
CREATE INDEX _policy_target ON retention._policy (target);
CREATE INDEX _policy_target_oid ON retention._policy (target_oid);
CREATE INDEX _subject_target ON retention._subject (target);
CREATE INDEX _subject_target_oid ON retention._subject (target_oid);
CREATE INDEX _subject_reading_tables ON retention._subject (position) WHERE compiled -> 'reads' <> '[]';

-- Likewise, each batch looks for the stage whose turn it is.
CREATE INDEX _stage_open ON retention._stage (run_id, stepped_at, position) WHERE outcome IS NULL;
