-- Shared by the declarations of policies, subjects and links.

-- Closes the gate and returns the context that this author's statements run in. Her search path is
-- kept because the triggers and functions that those statements set off may rely on it.
CREATE OR REPLACE FUNCTION retention._begin_declaring(author retention._caller, path name[])
RETURNS jsonb
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._required(author, 'author', 'Call the public function instead.');
    PERFORM retention._close_gate();
    PERFORM retention._assert_fresh_snapshot();
    PERFORM retention._note_renames();
    PERFORM retention._make_runner(author);
    RETURN jsonb_build_object('role', author, 'search_path', concat_ws(', ', 'pg_catalog', (
        SELECT string_agg(quote_ident(s.name), ', ' ORDER BY s.place)
        FROM unnest(path) WITH ORDINALITY AS s (name, place)
        WHERE s.name NOT LIKE 'pg\_%'), 'pg_temp'));
END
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
            array_agg(r.child) FILTER (WHERE r.owns), array_agg(r.parent) FILTER (WHERE r.owns))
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
