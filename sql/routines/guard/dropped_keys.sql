-- A row leaves its hold when the foreign key through which it is covered is dropped, or stops being NOT NULL.
--
-- Migrations drop a key and add it again, so that is refused only at COMMIT. Whether any row relies on the key is
-- found out before the command, while its columns and its parent are still there.

-- The keys of guarded tables that a command could drop or loosen.
CREATE OR REPLACE FUNCTION retention._keys_at_risk(tag text, command text)
RETURNS SETOF pg_constraint
LANGUAGE sql STABLE
AS $$
    SELECT k.* FROM pg_trigger AS g
    JOIN pg_constraint AS k ON k.conrelid = g.tgrelid AND k.contype = 'f' AND k.conparentid = 0
    JOIN pg_class AS child ON child.oid = k.conrelid
    JOIN pg_class AS parent ON parent.oid = k.confrelid
    JOIN pg_namespace AS n ON n.oid = parent.relnamespace
    WHERE g.tgname = 'pg_retention_guard_delete' AND command ~* '\mdrop\M(?!\s+default\M)' AND (
        (tag = 'ALTER TABLE' AND retention._mentions(command, child.relname) AND retention._mentions_key(command, k))
        OR (command ~* '\mcascade\M' AND (tag = 'DROP OWNED'
            OR retention._mentions(command, CASE tag WHEN 'DROP SCHEMA' THEN n.nspname
                WHEN 'DROP INDEX' THEN (SELECT i.relname FROM pg_class AS i WHERE i.oid = k.conindid)
                ELSE parent.relname END))))
$$;

-- As _guard_facts, as if no hold passed through one key.
CREATE OR REPLACE FUNCTION retention._facts_without_key(key pg_constraint, reader name)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    given jsonb;
BEGIN
    SET LOCAL pg_retention.is_copying = on;
    DELETE FROM retention._link AS l WHERE l.foreign_key = key.conname AND to_regclass(l.child) = key.conrelid;
    INSERT INTO retention._link (parent, parent_oid, child, child_oid, action, foreign_key, author, search_path, holds)
    VALUES (key.confrelid::regclass, key.confrelid, key.conrelid::regclass, key.conrelid, 'protect', key.conname,
        reader, 'pg_catalog, pg_temp', false);
    given := retention._guard_facts(retention._root(key.conrelid), reader);
    RAISE SQLSTATE '@rolled_back@';
EXCEPTION WHEN SQLSTATE '@rolled_back@' THEN
    RETURN given;
END
$$;

-- Whether some kind of hold, or else the minimums and table holds, would cover fewer rows under the facts `after`.
CREATE OR REPLACE FUNCTION retention._would_uncover(before jsonb, after jsonb, held_kinds text[])
RETURNS boolean
LANGUAGE sql
AS $$
    SELECT EXISTS (
        SELECT FROM unnest(held_kinds || NULL::text) AS k (kind),
            retention._ask('guard.uncovered_query', jsonb_build_object('before', before, 'after', after, 'kind', k.kind))
                AS q (query),
            retention._query(NULL::boolean, q.query -> 'context', q.query ->> 'statement',
                jsonb_build_object('kinds', held_kinds), retention._held_ids(q.query -> 'held', '{}')) AS u (would)
        WHERE u.would)
$$;

-- What covered rows need of a key: NULL for nothing, 'key' if it must exist, 'owner' if it must also own them.
CREATE OR REPLACE FUNCTION retention._need_of_key(key pg_constraint)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    root constant oid := retention._root(key.conrelid);
    checked constant retention._guard_check := retention._usable_check(root,
        (SELECT g.author FROM retention._guarded_tables() AS g WHERE g.rel = root), must_renew => false);
    reader constant name := checked.plan #>> '{context,role}';
    held_kinds constant text[] := retention._held_among(checked.kinds);
    as_it_is constant text := (
        SELECT CASE WHEN k.owns THEN 'owner' WHEN k.holds THEN 'key' END
        FROM retention._keys(ARRAY[key.confrelid]) AS k WHERE k.key = ($1).oid);
    before jsonb;
BEGIN
    IF as_it_is IS NULL OR (held_kinds = '{}' AND NOT checked.binds_always) THEN
        RETURN NULL;
    ELSIF reader IS NULL OR retention._has_one_snapshot() THEN
        RETURN as_it_is;
    END IF;
    before := retention._with_roles(retention._guard_facts(root, reader), reader);
    IF NOT retention._would_uncover(
        before, retention._with_roles(retention._facts_without_key(key, reader), reader), held_kinds) THEN
        RETURN NULL;
    END IF;
    RETURN CASE WHEN retention._would_uncover(before, jsonb_set(before, '{facts,keys}', to_jsonb(ARRAY(
        SELECT CASE WHEN (k ->> 'name', (k ->> 'child')::oid) = (key.conname::text, key.conrelid)
            THEN k || '{"owns": false}' ELSE k END
        FROM jsonb_array_elements(before #> '{facts,keys}') AS k))), held_kinds) THEN 'owner' ELSE 'key' END;
EXCEPTION WHEN data_exception OR cardinality_violation OR raise_exception THEN
    RETURN as_it_is; -- An expression fails on some row, so any could rely on the key.
END
$$;

CREATE OR REPLACE FUNCTION retention._note_keys_at_risk(tag text, command text)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    needed jsonb := coalesce(nullif(current_setting('pg_retention.needed_keys', true), ''), '[]');
    key pg_constraint;
BEGIN
    FOR key IN SELECT * FROM retention._keys_at_risk(tag, command) LOOP
        PERFORM retention._pass_guard_gate();
        needed := needed || jsonb_build_object('name', key.conname, 'child', key.conrelid::bigint,
            'parent', key.confrelid::bigint, 'columns', key.conkey, 'need', retention._need_of_key(key));
    END LOOP;
    PERFORM set_config('pg_retention.needed_keys', needed::text, true);
END
$$;

-- Called at COMMIT. A key that has been added again may have another name.
CREATE OR REPLACE FUNCTION retention._refuse_lost_keys()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    needed constant jsonb := nullif(current_setting('pg_retention.needed_keys', true), '');
    lost record;
BEGIN
    SELECT * INTO lost
    FROM jsonb_to_recordset(needed) AS n (name text, child oid, parent oid, columns smallint[], need text)
    WHERE n.need IS NOT NULL
        AND EXISTS (SELECT FROM pg_trigger AS g WHERE g.tgrelid = n.child AND g.tgname = 'pg_retention_guard_delete')
        AND NOT EXISTS (
            SELECT FROM retention._keys(ARRAY[n.parent]) AS k JOIN pg_constraint AS c ON c.oid = k.key
            WHERE k.child = n.child AND c.conkey @> n.columns AND (k.owns OR n.need = 'key'));
    IF FOUND THEN
        PERFORM retention._refuse_ddl(
            format('foreign key "%s" of table %s cannot be dropped or made optional', lost.name, lost.child::regclass),
            'They are covered through that key. Add it again in the same transaction, '
                'or first declare what replaces it, with retention.set_subject() or retention.set_link().');
    END IF;
END
$$;
