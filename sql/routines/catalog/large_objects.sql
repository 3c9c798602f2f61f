-- The columns that can name a large object, and for which no trigger unlinks it on this `command`
-- (DELETE or UPDATE). PostgreSQL keeps a large object when the last row that names it goes.
CREATE OR REPLACE FUNCTION retention._unmanaged_large_objects(rel oid, command text)
RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    -- The query below is slow to plan, and few tables have such a column.
    IF NOT EXISTS (
        SELECT FROM pg_attribute AS a
        WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped AND retention._type_facts(a.atttypid) ->> 'type' = 'oid'
    ) THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT a.attname::text FROM pg_attribute AS a JOIN pg_type AS t ON t.oid = a.atttypid
        WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped AND 'oid'::regtype IN (t.oid, t.typbasetype)
            AND NOT EXISTS (
                SELECT FROM pg_trigger AS g JOIN pg_proc AS f ON f.oid = g.tgfoid
                WHERE g.tgrelid = rel AND g.tgenabled IN ('O', 'A')
                    AND g.tgtype & CASE command WHEN 'DELETE' THEN 8 ELSE 16 END <> 0
                    AND (a.attname = ANY (retention._trigger_arguments(g.tgargs))
                        AND (f.proname = 'lo_manage' OR f.prosrc ~* 'lo_unlink')
                        OR f.prosrc ~* 'lo_unlink' AND strpos(lower(f.prosrc), lower(a.attname)) > 0))
        ORDER BY a.attnum);
END
$$;
