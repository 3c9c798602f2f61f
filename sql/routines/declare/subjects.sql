CREATE OR REPLACE FUNCTION retention._subject_record(subject retention._subject)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT to_jsonb(subject) - '{position, target_oid, compiled, search_path}'::text[]
    WHERE subject.position IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION retention._check_subject(subject retention._subject, context jsonb)
RETURNS void
LANGUAGE plpgsql
SET lock_timeout = 0
AS $$
DECLARE
    id_type constant text := subject.compiled ->> 'type';
BEGIN
    IF id_type IN ('json', 'jsonb', 'record') OR id_type LIKE '%[]' OR NOT retention._is_plain_type(id_type) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('a subject id cannot be of type %s', id_type),
            HINT = 'Give an expression for a single value, such as t.args ->> ''user_id''.';
    END IF;
    PERFORM retention._ask('declare.check_subject', jsonb_build_object('sql', subject.compiled -> 'sql'));
    PERFORM retention._bound_lock_waits();
    -- The audit shows ids, so the author must be able to read them.
    PERFORM retention._command(context, format(
        'EXPLAIN SELECT FROM %s AS t WHERE %s IS NULL GROUP BY %2$s', subject.target, subject.compiled ->> 'sql'));
END
$$;

-- Stores a compiled subject, in place of the same one if that is there. False if nothing has changed.
CREATE OR REPLACE FUNCTION retention._store_subject(
    new retention._subject, is_rehearsal boolean, approval text DEFAULT null
)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    old retention._subject;
    reasons text[];
BEGIN
    -- One kind has one spelling, so that a hold reaches all its tables.
    new.kind := coalesce((
        SELECT s.kind FROM retention._subject AS s WHERE lower(s.kind) = lower(new.kind)
        UNION ALL SELECT h.kind FROM retention._hold AS h WHERE lower(h.kind) = lower(new.kind) LIMIT 1), new.kind);
    -- A table that gave up this name keeps the subject under its new one, and so stays within reach of holds.
    UPDATE retention._subject AS s SET target = s.target_oid::regclass::text
    WHERE s.target = new.target AND s.kind = new.kind AND s.compiled -> 'sql' = new.compiled -> 'sql'
        AND s.target_oid <> new.target_oid AND retention._oids_are_ours()
        AND EXISTS (SELECT FROM pg_class AS c WHERE c.oid = s.target_oid);
    SELECT * INTO old FROM retention._subject AS s
    WHERE (s.target = new.target OR s.target_oid = new.target_oid AND retention._oids_are_ours())
        AND s.kind = new.kind AND s.compiled -> 'sql' = new.compiled -> 'sql';
    -- However it is spelt now, holds must go on finding the same rows.
    IF old.compiled -> 'declared_under' IS NOT NULL
        AND (old.compiled #> '{declared_under,DateStyle}' IS NOT NULL
            OR new.compiled #> '{declared_under,DateStyle}' IS NULL) THEN
        new.compiled := new.compiled - '{declared_under, switches}'::text[] || (
            SELECT jsonb_object_agg(key, value) FROM jsonb_each(old.compiled) WHERE key IN ('declared_under', 'switches'));
    END IF;
    IF (old.target, old.target_oid, old.compiled, old.audit, old.author)
        = (new.target, new.target_oid, new.compiled, new.audit, new.author) THEN
        UPDATE retention._subject AS s SET id = new.id, search_path = new.search_path
        WHERE s.position = old.position AND (s.id, s.search_path) <> (new.id, new.search_path);
        RETURN false;
    END IF;
    reasons := retention._replacements(old.compiled);
    IF reasons IS NOT NULL AND coalesce(btrim(approval), '') = '' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('this declaration of subject "%s" of %s needs an approval', new.kind, new.target),
            DETAIL = format('Holds and erasures may find other rows than before, because %s.', reasons[1]),
            HINT = 'Pass approval => ''REFERENCE'' once the change is approved.';
    END IF;
    -- A rehearsal uses up no number.
    new.position := coalesce(old.position,
        CASE WHEN is_rehearsal THEN 1e15 + pg_backend_pid() ELSE nextval('retention._subject_position_seq') END);
    INSERT INTO retention._subject OVERRIDING SYSTEM VALUE VALUES (new.*)
    ON CONFLICT ("position") DO UPDATE SET (target, target_oid, id, compiled, audit, author, search_path)
        = (new.target, new.target_oid, new.id, new.compiled, new.audit, new.author, new.search_path);
    PERFORM retention._note_change('subject', new.target, retention._subject_record(old), retention._subject_record(new),
        approval, reasons)
    WHERE NOT is_rehearsal;
    RETURN true;
END
$$;

-- Returns `new` compiled, or raises if it cannot be declared.
CREATE OR REPLACE FUNCTION retention._rehearse_subject(new retention._subject, approval text, context jsonb)
RETURNS retention._subject
LANGUAGE plpgsql
AS $$
DECLARE
    neighbours jsonb;
BEGIN
    PERFORM retention._begin_rehearsal(new.author);
    new.compiled := retention._compile_again(context, 'id', new.id, jsonb_build_object('t', new.target), (
        SELECT s.compiled FROM retention._subject AS s
        WHERE s.target = new.target AND lower(s.kind) = lower(new.kind) AND s.id = new.id LIMIT 1));
    IF new.compiled -> 'calls' = 'true' THEN
        new.compiled := retention._with_function_reads(new.compiled, new.search_path);
    END IF;
    PERFORM retention._check_subject(new, context);
    neighbours := retention._neighbours(new.target_oid, new.author);
    IF retention._store_subject(new, is_rehearsal => true, approval => approval) THEN
        PERFORM retention._assert_neighbours_work(new.target_oid, new.author, neighbours);
    END IF;
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN new;
END
$$;

CREATE OR REPLACE FUNCTION retention._declare_subject(
    target regclass, kind text, id text, audit boolean, approval text, path name[], author retention._caller
)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    context constant jsonb := retention._author_context(author, path);
    given constant retention._subject := ROW(NULL, retention._checked_table(target), target,
        retention._required(kind, 'kind', 'Name the kind of subject, such as ''user''.'),
        id, NULL, coalesce(audit, true), author, context ->> 'search_path');
    rehearsed retention._subject;
    version bigint;
BEGIN
    PERFORM retention._required(id, 'id', 'Give the column or expression that has the subject''s id.');
    LOOP
        version := retention._declarations_version();
        rehearsed := retention._rehearse_subject(given, approval, context);
        EXIT WHEN retention._close_gate_if_unchanged(version, author);
    END LOOP;
    PERFORM retention._store_subject(rehearsed, is_rehearsal => false, approval => approval);
END
$$;

CREATE OR REPLACE FUNCTION retention.set_subject(
    target regclass, kind text, id text, audit boolean DEFAULT true, approval text DEFAULT null
)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._declare_subject(target, kind, id, audit, approval, pg_catalog.current_schemas(false), current_user)
$$;
COMMENT ON FUNCTION retention.set_subject IS
'Says whom the rows of a table belong to, by a column or an expression, for holds and for the audit.';

-- Whether an active hold could find rows through this subject, or could before its column was renamed.
CREATE OR REPLACE FUNCTION retention._serves_a_hold(subject retention._subject)
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    target constant oid := coalesce(to_regclass(subject.target), (
        SELECT c.oid FROM pg_class AS c WHERE c.oid = subject.target_oid AND retention._oids_are_ours()));
    still_fits constant boolean := NOT EXISTS (
        SELECT FROM jsonb_each(subject.compiled -> 'columns') AS c
        WHERE retention._column_expression(target, c.key) -> 'type' IS DISTINCT FROM c.value);
    has_successor constant boolean := EXISTS (
        SELECT FROM retention._subject AS s
        WHERE s.target_oid = subject.target_oid AND s.kind = subject.kind AND s.position > subject.position);
BEGIN
    RETURN target IS NOT NULL AND (still_fits OR NOT has_successor)
        AND retention._held_spellings(subject.kind, retention._subject_type(subject), NULL) <> '{}';
END
$$;

CREATE OR REPLACE FUNCTION retention._drop_subject(table_name text, subject_kind text, subject_id text, path name[])
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    names constant text[] := retention._possible_names(table_name, path);
    old retention._subject;
BEGIN
    PERFORM retention._close_gate();
    PERFORM retention._assert_fresh_snapshot();
    SELECT * INTO old FROM retention._subject AS s
    WHERE s.target = ANY (names) AND lower(s.kind) = lower(btrim(subject_kind))
        AND subject_id IN (s.id, s.compiled ->> 'column', s.compiled ->> 'sql')
    ORDER BY array_position(names, s.target) LIMIT 1;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('table %s has no subject "%s" with the id %s', table_name, subject_kind, subject_id),
            HINT = 'See retention.subjects.';
    END IF;
    IF retention._serves_a_hold(old) THEN
        RAISE object_in_use USING
            MESSAGE = format('active holds of kind "%s" reach %s through this subject', old.kind, old.target),
            HINT = 'Release them first. If its column was renamed, declare the new one first.';
    END IF;
    DELETE FROM retention._subject AS s WHERE s.position = old.position;
    PERFORM retention._note_change('subject', old.target, retention._subject_record(old), NULL);
END
$$;

CREATE OR REPLACE FUNCTION retention.drop_subject(target text, kind text, id text)
RETURNS void
LANGUAGE sql
AS $$
    SELECT retention._drop_subject(target, kind, id, pg_catalog.current_schemas(false))
$$;
COMMENT ON FUNCTION retention.drop_subject IS 'Forgets a subject, unless an active hold relies on it.';
