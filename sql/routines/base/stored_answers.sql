-- A trim runs in the application's connection, which should not start Python and may have no planner. It shares its
-- routines with a purge, and the few questions that those ask are answered from a table.

CREATE OR REPLACE FUNCTION retention._is_trimming()
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT (current_setting('pg_retention.is_trimming', true) = 'on') IS TRUE
$$;

CREATE OR REPLACE FUNCTION retention._question_digest(entry text, arguments jsonb)
RETURNS bytea
LANGUAGE sql STABLE
AS $$
    SELECT sha256(convert_to(entry || arguments::text, getdatabaseencoding()))
$$;

-- With no planner, a new question ends the trim. The error carries it out, to be kept for the next tick.
CREATE OR REPLACE FUNCTION retention._stored_reply(entry text, arguments jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    wanted constant bytea := retention._question_digest(entry, arguments);
    known jsonb;
BEGIN
    IF entry NOT IN ('purge.watch', 'archive.with_archives', 'log.default_folder') THEN
        RETURN retention._python(entry, arguments);
    END IF;
    SELECT a.reply INTO known FROM retention._stored_answer AS a WHERE a.digest = wanted AND a.reply IS NOT NULL;
    IF FOUND THEN
        RETURN known;
    ELSIF NOT retention._has_planner() THEN
        RAISE SQLSTATE '@table_busy@' USING MESSAGE = entry, DETAIL = arguments, HINT = 'unanswered';
    END IF;
    known := retention._python(entry, arguments);
    INSERT INTO retention._stored_answer (digest, entry, arguments, reply) VALUES (wanted, entry, arguments, known);
    RETURN known;
END
$$;

CREATE OR REPLACE FUNCTION retention._keep_question(entry text, arguments jsonb)
RETURNS void
LANGUAGE sql
AS $$
    INSERT INTO retention._stored_answer (digest, entry, arguments)
    SELECT q.digest, entry, arguments FROM retention._question_digest(entry, arguments) AS q (digest)
    WHERE NOT EXISTS (SELECT FROM retention._stored_answer AS a WHERE a.digest = q.digest)
$$;

-- For a tick. Planning the trims again brings back what is still needed, except for the tables that triggers change.
CREATE OR REPLACE FUNCTION retention._tend_stored_answers()
RETURNS void
LANGUAGE sql
AS $$
    DELETE FROM retention._stored_answer WHERE answer_id IN (
        SELECT a.answer_id FROM retention._stored_answer AS a
        WHERE a.stored_at < now() - CASE a.entry WHEN 'purge.watch' THEN interval '30 days' ELSE '1 hour' END
        FOR UPDATE SKIP LOCKED);
    UPDATE retention._stored_answer SET reply = retention._python(entry, arguments) WHERE answer_id IN (
        SELECT a.answer_id FROM retention._stored_answer AS a WHERE a.reply IS NULL FOR UPDATE SKIP LOCKED)
$$;

-- A SQLSTATE in words. Those are not worth starting Python for in a trim or in a guard's trigger.
CREATE OR REPLACE FUNCTION retention._condition_name(code text)
RETURNS text
LANGUAGE sql
AS $$
    SELECT CASE WHEN retention._is_trimming() OR pg_trigger_depth() > 0 OR NOT retention._has_planner()
        THEN 'a statement failed'
        ELSE retention._ask('run.condition_name', jsonb_build_object('sqlstate', code)) #>> '{}' END
$$;

-- Replaces a text in every statement of a stored plan.
CREATE OR REPLACE FUNCTION retention._replace_in_plan(plan jsonb, old text, new text)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT replace(plan::text, left(substr(to_jsonb(old)::text, 2), -1), left(substr(to_jsonb(new)::text, 2), -1))::jsonb
$$;
