-- The planner's modules, which retention._python loads. They stand apart from it because PL/Python would
-- take longer to read them as part of its text than most calls take. A connection asks for only one form.

-- For a server with the same Python as the builder's.
CREATE OR REPLACE FUNCTION retention._planner_bytecode()
RETURNS text
LANGUAGE sql
AS $$
    SELECT text '#include bytecode'
$$;

CREATE OR REPLACE FUNCTION retention._planner_source()
RETURNS text
LANGUAGE sql
AS $$
    SELECT text '#include source'
$$;
