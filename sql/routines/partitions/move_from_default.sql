-- Creating a partition beside a default partition, which may already hold rows of its period.

-- Returns what stands in the way, or NULL when the partition is there.
CREATE OR REPLACE FUNCTION retention._create_beside_default(
    context jsonb, parent jsonb, new_partition jsonb, max_moved bigint
)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    -- The table is locked while rows move, and this many take about as long as lock_timeout.
    most constant bigint := coalesce(max_moved, 100000);
    strays bigint;
    obstacle text;
    has_parent_lock boolean := false;
BEGIN
    -- The first look takes no lock, so rows that cannot move cost the application nothing.
    FOR look IN 1..2 LOOP
        strays := retention._query(NULL::bigint, context, new_partition #>> '{move,count}',
            to_jsonb(most + 1::numeric));
        IF strays > 0 THEN
            obstacle := CASE WHEN strays > most
                THEN format('there are more than %s; call create_partitions(max_moved => ...) at a quiet time', most)
                ELSE retention._obstacle_to_move(context, parent, new_partition) END;
            IF obstacle IS NOT NULL THEN
                RETURN format('rows of its period cannot leave %s: %s', parent ->> 'default', obstacle);
            END IF;
        END IF;
        EXIT WHEN look = 2;
        -- A statement that was routed before the ATTACH would go on to use the default partition.
        has_parent_lock := strays > 0 OR (new_partition ->> 'has_begun')::boolean;
        IF strays > 0 THEN
            PERFORM retention._pass_gate();
        END IF;
        PERFORM retention._command(context, format('LOCK TABLE %s IN ACCESS EXCLUSIVE MODE',
            concat_ws(', ', CASE WHEN has_parent_lock THEN 'ONLY ' || (parent ->> 'name') END, parent ->> 'default')));
        -- ATTACH itself finds a row that has arrived since.
        EXIT WHEN strays = 0;
    END LOOP;
    PERFORM retention._command(context, new_partition ->> 'create');
    IF strays = 0 THEN
        PERFORM retention._attach_or_retry(context, new_partition ->> 'attach');
        RETURN NULL;
    END IF;
    strays := retention._execute(NULL::bigint, context, new_partition #>> '{move,move}');
    -- Building the indexes reads the rows, so an error could quote one.
    PERFORM retention._execute(NULL::text, context, new_partition ->> 'attach', returns_rows => false);
    RAISE NOTICE 'moved % rows from % to %', strays, parent ->> 'default', (new_partition ->> 'name')::regclass;
    RETURN NULL;
END
$$;

CREATE OR REPLACE FUNCTION retention._attach_or_retry(context jsonb, attach text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM retention._command(context, attach);
EXCEPTION WHEN check_violation THEN
    RAISE lock_not_available USING MESSAGE = 'a row reached the default partition first';
END
$$;

-- Whether a hold, a subject, a minimum, an erasure or a link names one of these very tables.
CREATE OR REPLACE FUNCTION retention._is_declared_on(tables oid[])
RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT EXISTS (
        SELECT FROM (
            SELECT target, target_oid FROM retention._hold WHERE kind IS NULL AND released_at IS NULL
            UNION ALL SELECT target, target_oid FROM retention._subject
            UNION ALL SELECT target, target_oid FROM retention._minimum
            UNION ALL SELECT target, target_oid FROM retention._erasure_rule
            UNION ALL SELECT parent, parent_oid FROM retention._link
            UNION ALL SELECT child, child_oid FROM retention._link
        ) AS named
        WHERE named.target_oid = ANY (tables) OR named.target IN (SELECT retention._partition_name(unnest(tables))))
$$;

-- Whether a foreign key refers to any of these rows of a partition.
CREATE OR REPLACE FUNCTION retention._are_referred_to(context jsonb, partition oid, rows_clause text)
RETURNS boolean
LANGUAGE plpgsql
AS $$
DECLARE
    tree constant oid[] := retention._partition_tree(partition);
    roots constant oid[] := ARRAY(
        SELECT DISTINCT retention._root(unnest(ARRAY[k.conrelid, k.confrelid])) FROM pg_constraint AS k
        WHERE k.contype = 'f' AND k.confrelid = ANY (tree));
    tables constant oid[] := retention._with_descendants(roots);
BEGIN
    IF roots = '{}' THEN
        RETURN false;
    END IF;
    RETURN retention._query(NULL::boolean, context, retention._ask('creation.referred_to', jsonb_build_object(
        'facts', retention._facts_around(NULL, '{}', tables), 'partition', partition::bigint, 'rows', rows_clause))
        #>> '{}');
END
$$;

-- A move is a DELETE and an INSERT, so it is made only where the DELETE has no other effect.
CREATE OR REPLACE FUNCTION retention._obstacle_to_move(context jsonb, parent jsonb, new_partition jsonb)
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    source constant oid := (parent ->> 'default')::regclass;
    tree constant oid[] := retention._partition_tree(source);
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN 'this transaction is not READ COMMITTED; call retention.create_partitions()';
    ELSIF retention._unsupported_storage(tree || (parent ->> 'name')::regclass::oid) <> '{}' THEN
        RETURN 'they are not in ordinary storage on this server';
    ELSIF retention._has_delete_trigger(tree)
        OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = ANY (tree) AND ev_type = '4') THEN
        RETURN 'a DELETE trigger or rule would fire';
    ELSIF retention._publications_of(source) IS NOT NULL THEN
        RETURN 'subscribers would get the DELETE and not the INSERT';
    ELSIF retention._is_declared_on(tree) THEN
        RETURN 'a hold, subject, minimum, erasure or link names that partition, and would no longer reach them';
    ELSIF EXISTS (
        SELECT FROM retention._keys() AS k WHERE k.child = ANY (tree) AND k.owns
    ) THEN
        RETURN 'that partition has a key of its own, through which holds reach them';
    ELSIF retention._are_referred_to(context, source, new_partition #>> '{move,rows}') THEN
        RETURN 'a foreign key refers to them';
    END IF;
    RETURN NULL;
END
$$;
