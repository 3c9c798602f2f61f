-- Shared by the declarations of policies, subjects and links.
--
-- While the gate is closed, holds and purges wait. So a declaration is first rehearsed with the gate open: it is
-- stored, checked, counted and rolled back. Then it closes the gate and is stored for good, unless another
-- declaration has come between, in which case it is rehearsed again.

-- The context that this author's statements run in, with the settings that her expressions are read under. Her
-- search path is kept because the triggers and functions that those statements set off may rely on it.
CREATE OR REPLACE FUNCTION retention._author_context(author retention._caller, path name[])
RETURNS jsonb
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'role', retention._required(author, 'author', 'Call the public function instead.'),
            'settings', retention._session_settings(),
            'search_path', concat_ws(', ', 'pg_catalog', (
                SELECT string_agg(quote_ident(s.name), ', ' ORDER BY s.place)
                FROM unnest(path) WITH ORDINALITY AS s (name, place)
                WHERE s.name NOT LIKE 'pg\_%'), 'pg_temp')));
END
$$;

-- Closes the gate, for a declaration that has nothing slow to check. Returns the author's context.
CREATE OR REPLACE FUNCTION retention._begin_declaring(author retention._caller, path name[])
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    context constant jsonb := retention._author_context(author, path);
BEGIN
    PERFORM retention._close_gate_if_unchanged(NULL, author);
    RETURN context;
END
$$;

-- For a block that is rolled back. Guards are not told of its writes, for which they would lock tables.
CREATE OR REPLACE FUNCTION retention._begin_rehearsal(author name DEFAULT null)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    SET LOCAL pg_retention.is_copying = on;
    PERFORM retention._make_runner(author) WHERE author IS NOT NULL;
END
$$;

-- Closes the gate after a rehearsal that began at this `version` of the declarations. If they have changed
-- since, it leaves the gate open and returns false. An `author` is made ready to run statements.
CREATE OR REPLACE FUNCTION retention._close_gate_if_unchanged(version bigint, author name DEFAULT null)
RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._close_gate();
    PERFORM retention._assert_fresh_snapshot();
    IF retention._declarations_version() <> version THEN
        RAISE SQLSTATE '@rolled_back@';
    END IF;
    PERFORM retention._note_renames(), retention._make_runner(author) WHERE author IS NOT NULL;
    RETURN true;
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN false;
END
$$;

-- The GRANT that an author lacks, for an error that names only the table; NULL for any other error.
CREATE OR REPLACE FUNCTION retention._missing_grant(message text, around oid, author name, clears boolean)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT format('The statements run as their author. Run: GRANT %s ON %s TO %I.',
        coalesce(lacking.privileges, 'UPDATE'), c.oid::regclass, author)
    FROM pg_class AS c, LATERAL (
        -- UPDATE is also needed to lock rows, and is named once nothing else is missing.
        SELECT string_agg(p.name, ', ') AS privileges
        FROM unnest(ARRAY['SELECT', CASE WHEN clears THEN 'UPDATE' WHEN c.oid = around OR EXISTS (
            SELECT FROM retention._link AS l WHERE l.child_oid = c.oid AND l.action = 'delete'
            UNION ALL
            SELECT FROM pg_constraint AS k WHERE k.conrelid = c.oid AND k.confdeltype = 'c'
        ) THEN 'DELETE' END]) AS p (name)
        WHERE NOT has_table_privilege(author, c.oid, p.name)) AS lacking
    WHERE c.relname = substring(message FROM 'permission denied for (?:table|view) (.*)$')::name
        AND (lacking.privileges IS NOT NULL OR NOT has_table_privilege(author, c.oid, 'UPDATE'))
    ORDER BY c.oid = ANY (retention._tables_around(around)) DESC LIMIT 1
$$;

-- A table as a declaration names it. It may be gone, so the caller's search path is tried by hand.
CREATE OR REPLACE FUNCTION retention._possible_names(table_name text, path name[])
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    SELECT ARRAY(
        SELECT format('%I.%I', s.name, part[cardinality(part)])
        FROM parse_ident(table_name) AS part,
            unnest(CASE cardinality(part) WHEN 1 THEN path ELSE part[1:1]::name[] END)
                WITH ORDINALITY AS s (name, place)
        ORDER BY s.place)
$$;

-- The delete and partition policies whose removals could reach this table.
CREATE OR REPLACE FUNCTION retention._policies_reaching(rel oid)
RETURNS text[]
LANGUAGE sql STABLE
AS $$
    WITH above (tables) AS MATERIALIZED (
        SELECT retention._closure(
            array_agg(r.parent) FILTER (WHERE r.child = retention._root(rel)) || retention._root(rel),
            array_agg(r.child) FILTER (WHERE r.removes), array_agg(r.parent) FILTER (WHERE r.removes))
        FROM retention._relations() AS r
    )
    SELECT array_agg(p.name) FROM retention._policy AS p, above
    WHERE p.type <> 'clear' AND retention._root(to_regclass(p.target)) = ANY (above.tables)
$$;

-- For other roles' policies around a table: why each cannot run, or NULL.
CREATE OR REPLACE FUNCTION retention._neighbours(target oid, author name)
RETURNS jsonb
LANGUAGE sql
AS $$
    SELECT coalesce(jsonb_object_agg(p.name, retention._problem_of(p)), '{}') FROM retention._policy AS p
    WHERE CASE WHEN p.author <> _neighbours.author THEN
        _neighbours.target = ANY (retention._tables_around(to_regclass(p.target))) END
$$;

-- A statement runs with the least rights of all who wrote part of it, which may now be too few.
CREATE OR REPLACE FUNCTION retention._assert_neighbours_work(target oid, author name, before jsonb)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    broken record;
BEGIN
    FOR broken IN
        SELECT * FROM jsonb_each_text(retention._neighbours(target, author)) AS n
        WHERE n.value IS NOT NULL AND before ->> n.key IS NULL
    LOOP
        RAISE insufficient_privilege USING
            MESSAGE = format('this declaration would stop policy "%s", which another role declared', broken.key),
            DETAIL = format('It would fail with: %s.', broken.value),
            HINT = 'Declare the policies, subjects and links of related tables as one role.';
    END LOOP;
END
$$;
