-- How a guard refuses. No message quotes a row or names a hold.

CREATE OR REPLACE FUNCTION retention._how_kept(rel oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT CASE WHEN bool_or((c.plan -> 'has_minimum')::boolean) THEN 'on hold or under a minimum' ELSE 'on hold' END
    FROM retention._guard_check AS c WHERE c.rel = retention._root($1)
$$;

CREATE OR REPLACE FUNCTION retention._refuse_unchecked(rel regclass, problem text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE restrict_violation USING
        MESSAGE = format('the guard of %s cannot tell which rows are on hold', rel),
        DETAIL = format('Its check fails with: %s.', problem),
        HINT = 'Run the next tick, or call retention.guard() again as an operator who may read the table and its owners.';
END
$$;

CREATE OR REPLACE FUNCTION retention._refuse_covered(rel regclass, command text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    problem constant text := (SELECT max(c.problem) FROM retention._guard_check AS c WHERE c.rel = retention._root($1));
    kept constant text := retention._how_kept(rel);
BEGIN
    RAISE restrict_violation USING
        MESSAGE = CASE command
            WHEN 'UPDATE' THEN format('UPDATE would free rows of %s that are %s', rel, kept)
            WHEN 'SET NULL' THEN format('the statement would change a foreign key in rows of %s that are %s', rel, kept)
            ELSE format('%s would remove rows of %s that are %s', command, rel, kept) END,
        HINT = coalesce('The guard refuses every row that could be, since ' || problem || '. See retention.doctor().',
            CASE command WHEN 'UPDATE' THEN 'Leave alone the columns that say whose those rows are and how old.' END,
            'Leave those rows out. An operator can name what keeps them with retention.why().');
END
$$;
