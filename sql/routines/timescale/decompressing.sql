-- Changing rows of compressed chunks. A chunk is decompressed, purged as any table is, and compressed again.
-- Each of those is a step of its own, so a run that stops in between leaves the rest to the next.

CREATE OR REPLACE FUNCTION retention._convert_chunk(policy retention._policy, chunk text, conversion text)
RETURNS void
LANGUAGE plpgsql
SET client_min_messages = error
AS $$
DECLARE
    hypertable constant regclass := retention._parent_of(to_regclass(chunk));
BEGIN
    IF NOT pg_has_role(policy.author, (SELECT c.relowner FROM pg_class AS c WHERE c.oid = hypertable), 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" must own %s to change its compressed rows', policy.author, hypertable),
            HINT = 'Declare the policy or the erasure rule as its owner, or as a member of that role.';
    END IF;
    PERFORM retention._execute(NULL::text, retention._partition_context(policy),
        format('SELECT %s.%s(%L::pg_catalog.regclass, true)', retention._timescale_schema(), conversion, chunk),
        returns_rows => false);
END
$$;

-- Decompresses these chunks and all that share a time with them, or as many as take a moment.
CREATE OR REPLACE FUNCTION retention._decompress(policy retention._policy, turn retention._turn, wanted oid[])
RETURNS retention._turn
LANGUAGE plpgsql
AS $$
DECLARE
    -- A policy that goes chunk by chunk needs one period's chunks at a time. Any other could need them all and
    -- fill the disk, so it gets this limit.
    most_bytes constant bigint := pg_size_bytes('4 GB');
    moment constant timestamptz := clock_timestamp();
    needed constant retention._chunk[] := ARRAY(
        SELECT DISTINCT c FROM retention._chunks(wanted) AS w, retention._chunks(ARRAY[w.hypertable]) AS c
        WHERE c.span && w.span AND c.compressed_in IS NOT NULL);
    total record;
    chunk retention._chunk;
BEGIN
    SELECT count(DISTINCT c.span) AS periods, sum(c.bytes) AS bytes INTO total FROM (
        SELECT n.span, n.original_bytes FROM unnest(needed) AS n
        UNION ALL
        SELECT c.span, pg_table_size(c.rel) FROM retention._chunks() AS c
        JOIN retention._decompressed_chunk AS d ON d.chunk = c.name
        WHERE d.policy = (_decompress.policy).name AND d.given_up_by IS NULL) AS c (span, bytes);
    IF needed = '{}' THEN
        -- Another session has decompressed them meanwhile.
        RETURN retention._after_setback(turn.cursor, 'table_busy');
    ELSIF total.periods > 1 AND total.bytes > most_bytes THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('a batch needs %s of %s decompressed at once, which is more than %s',
                pg_size_pretty(total.bytes), (needed[1]).hypertable::regclass, pg_size_pretty(most_bytes)),
            HINT = 'Give the hypertable a policy or an erasure rule of its own, without group_by or keep_newest.';
    END IF;
    FOREACH chunk IN ARRAY needed LOOP
        PERFORM retention._convert_chunk(policy, chunk.name, 'decompress_chunk');
        INSERT INTO retention._decompressed_chunk
        VALUES (chunk.name, policy.name, CASE WHEN turn.partition > 0 THEN retention._partition_name(turn.partition) END, (
            -- The chunk is still locked, so its newest rows are ours. Only a group policy asks who wrote a row.
            SELECT retention._query(NULL::text, retention._partition_context(policy),
                format('SELECT xmin::text FROM %s ORDER BY age(xmin) LIMIT 1', chunk.name))
            WHERE EXISTS (SELECT FROM retention._policy AS p WHERE p.compiled ->> 'group_by' IS NOT NULL)))
        ON CONFLICT ON CONSTRAINT _decompressed_chunk_pkey DO UPDATE
        SET policy = excluded.policy, for_chunk = excluded.for_chunk, decompressed_by = excluded.decompressed_by,
            given_up_by = NULL;
        EXIT WHEN retention._has_run_long(moment);
    END LOOP;
    RETURN turn;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
    RETURN retention._after_setback(turn.cursor, 'table_busy');
END
$$;

-- A chunk that the policy has decompressed and no longer needs; NULL if there is none.
CREATE OR REPLACE FUNCTION retention._chunk_to_compress(run retention._run, policy_name text, turn retention._turn)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT min(d.chunk) FROM retention._decompressed_chunk AS d
        WHERE d.policy = policy_name AND d.given_up_by IS DISTINCT FROM run.run_id AND (turn.next_step = 'close'
            OR d.for_chunk <> CASE WHEN turn.partition > 0 THEN retention._partition_name(turn.partition) END));
END
$$;

-- No row is at stake, so a failure is only a warning.
CREATE OR REPLACE FUNCTION retention._compress_again(run retention._run, policy retention._policy, chunk_name text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    -- A chunk that a key refers to cannot be truncated. TimescaleDB can compress it by deleting its rows
    -- instead, but statements that were prepared before then find it empty.
    PERFORM retention._convert_chunk(policy, chunk_name, 'compress_chunk')
    FROM retention._hypertable_at(retention._parent_of(to_regclass(chunk_name))) AS h
    WHERE h.can_compress AND NOT EXISTS (SELECT FROM pg_constraint AS k WHERE k.confrelid = h.rel);
    DELETE FROM retention._decompressed_chunk AS d WHERE d.chunk = chunk_name;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING '%: chunk % stays decompressed until the next purge: %', policy.name, chunk_name, SQLERRM;
    UPDATE retention._decompressed_chunk AS d SET given_up_by = run.run_id WHERE d.chunk = chunk_name;
END
$$;
