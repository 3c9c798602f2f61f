-- The one transaction in which the partitioned table takes the place of the plain one.

-- The links that take over from dropped foreign keys, compiled while nobody waits for us.
CREATE OR REPLACE FUNCTION retention._links_for_keys(conversion retention._conversion, links jsonb, context jsonb)
RETURNS retention._link[]
LANGUAGE sql
AS $$
    SELECT ARRAY(
        SELECT retention._checked_link(jsonb_populate_record(NULL::retention._link, link || jsonb_build_object(
            'parent', conversion.target, 'parent_oid', conversion.target::regclass::oid, 'author', context -> 'role',
            'search_path', context -> 'search_path')), NULL, context)
        FROM jsonb_array_elements(links) AS link)
$$;

-- Holds reached other tables through the dropped keys, and must reach them still.
CREATE OR REPLACE FUNCTION retention._replace_keys(rel oid, links retention._link[], derived retention._subject[])
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    link retention._link;
BEGIN
    FOR link IN DELETE FROM retention._link AS l WHERE l.parent_oid = rel AND l.match IS NULL RETURNING * LOOP
        PERFORM retention._note_change('link', link.parent, retention._link_record(link), NULL);
    END LOOP;
    FOREACH link IN ARRAY links LOOP
        INSERT INTO retention._link VALUES (link.*);
        PERFORM retention._note_change('link', link.parent, NULL, retention._link_record(link));
    END LOOP;
    PERFORM retention._store_subject(jsonb_populate_record(NULL::retention._subject, to_jsonb(lost)),
        is_rehearsal => false)
    FROM unnest(derived) AS lost
    WHERE (lost.target, lost.kind, lost.id) NOT IN (SELECT s.target, s.kind, s.id FROM retention._subjects() AS s);
END
$$;

CREATE OR REPLACE FUNCTION retention._audit_conversion(conversion retention._conversion, first_partition text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    run retention._run;
BEGIN
    -- No row goes, so a conversion has defaults for actor and policy_ref.
    run.actor := coalesce(nullif(btrim(conversion.request ->> 'actor'), ''), retention._setting('actor'), session_user);
    run.policy_ref := coalesce(
        nullif(btrim(conversion.request ->> 'policy_ref'), ''), retention._setting('policy_ref'), 'convert');
    run.approval := conversion.request ->> 'approval';
    PERFORM retention._note_change('table', conversion.target, '{}',
        jsonb_strip_nulls(conversion.request) || jsonb_build_object('first_partition', first_partition), run.approval);
    PERFORM retention._record(run, conversion.request ->> 'policy', NULL, ARRAY[jsonb_populate_record(
        NULL::retention._change, jsonb_build_object('target', conversion.target, 'action', 'convert', 'affected', 0)
    )], first_partition);
END
$$;

-- `facts` are those that the step was planned from.
CREATE OR REPLACE FUNCTION retention._swap_in_parent(
    conversion retention._conversion, step retention._planned_step, facts jsonb, context jsonb
)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    plain constant oid := conversion.target::regclass;
    drops_keys constant boolean := facts -> 'incoming_keys' <> '[]';
    links retention._link[];
    derived retention._subject[];
BEGIN
    PERFORM retention._close_gate();
    PERFORM retention._assert_declarations_are_home();
    links := retention._links_for_keys(conversion, step.links, context);
    derived := ARRAY(SELECT d.subject FROM retention._derived_subjects() AS d WHERE drops_keys);
    -- This loads the code that writes the log, which takes as long as the whole swap.
    PERFORM retention._log_path(clock_timestamp());
    PERFORM retention._let_guards_follow_ddl(false);
    PERFORM retention._take_locks(context, step.locks, conversion.contended, retention._may_have_guards());
    -- Until now no lock kept out a new view, a grant or a row that does not fit. If one came, we plan again.
    IF retention._conversion_facts(plain, conversion.request ->> 'by', context ->> 'role') <> facts
        OR retention._has_misfits(facts, context) THEN
        RAISE lock_not_available;
    END IF;
    PERFORM retention._command(context, array_to_string(step.statements, '; '));
    PERFORM retention._replace_keys(plain, links, derived) WHERE drops_keys;
    PERFORM retention._rebind_table(plain, conversion.target::regclass);
    PERFORM retention._command(context, coalesce(
        retention._replica_index_ddl(conversion.target::regclass, step.partitions[2]::regclass), ''));
    PERFORM retention._let_guards_follow_ddl(true);
    PERFORM retention._audit_conversion(conversion, plain::regclass::text);
END
$$;
