-- In the extension, the planner runs inside the server.

CREATE OR REPLACE FUNCTION retention._python(entry text, arguments jsonb)
RETURNS jsonb
LANGUAGE plpython3u
AS $$
#include loader
return planner.dispatch(entry, arguments)
$$;

-- Whether this connection can ask the planner.
CREATE OR REPLACE FUNCTION retention._has_planner()
RETURNS boolean
LANGUAGE sql STABLE
AS $$ SELECT true $$;

-- Only the command can tell by which address it came.
CREATE OR REPLACE FUNCTION retention._reached_at()
RETURNS text
LANGUAGE sql STABLE
AS $$ SELECT NULL::text $$;
