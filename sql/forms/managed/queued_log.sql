-- The system log is on the command's machine, which a trim cannot reach.
CREATE OR REPLACE FUNCTION retention._log_ahead(path text, entries jsonb)
RETURNS void
LANGUAGE sql
AS $$ SELECT $$;
