-- An event trigger has seen to it; see guard_events.sql.
CREATE OR REPLACE FUNCTION retention._guard_new_partitions(made regclass)
RETURNS void
LANGUAGE sql
AS $$ SELECT $$;
