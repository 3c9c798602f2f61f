-- Logical replication of our own tables, which a publication FOR ALL TABLES takes in.
--
-- That is how holds reach a subscriber. It follows the publisher and is paused until its subscription
-- is disabled or dropped; from then on it is like a restored copy.

-- The subscription that still brings in our tables, or was stopped before it had copied them.
CREATE OR REPLACE FUNCTION retention._subscription()
RETURNS name
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_subscription_rel) THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT min(s.subname::text)
        FROM pg_subscription_rel AS r JOIN pg_subscription AS s ON s.oid = r.srsubid
        WHERE r.srrelid IN (SELECT retention._dumped_relations()) AND (s.subenabled OR r.srsubstate NOT IN ('s', 'r')));
END
$$;

-- A hold or a pause here would not stop the publisher's purge, whose deletes arrive all the same.
CREATE OR REPLACE FUNCTION retention._refuse_on_subscriber()
RETURNS void
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    subscription constant name := retention._subscription();
BEGIN
    IF subscription IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('this database gets its holds and policies through subscription "%s"', subscription),
            DETAIL = 'It purges nothing itself, and cannot stop what the publisher purges.',
            HINT = 'Do this on the publisher. At a cutover, let the subscription catch up, '
                'disable or drop it, and call retention.resume().';
    END IF;
END
$$;

-- Replication carries no sequences. This moves those of a table's identity columns past its rows.
CREATE OR REPLACE FUNCTION retention._advance_sequences(rel regclass)
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    id record;
BEGIN
    FOR id IN
        SELECT a.attname, pg_get_serial_sequence(rel::text, a.attname) AS sequence
        FROM pg_attribute AS a WHERE a.attrelid = rel AND a.attidentity <> ''
    LOOP
        EXECUTE format(
            'SELECT setval(%1$L, max(t.%2$I)) FROM %3$s AS t HAVING max(t.%2$I) >= (SELECT last_value FROM %1$s)',
            id.sequence, id.attname, rel);
    END LOOP;
END
$$;

-- A condition for the rows of `t` that $1 would duplicate: by a unique index or, where there is none, as a whole.
CREATE OR REPLACE FUNCTION retention._duplicates_of(rel oid)
RETURNS text
LANGUAGE sql STABLE
AS $$
    SELECT coalesce(string_agg(key.condition, ' OR '), 't *= $1')
    FROM pg_index AS i, LATERAL (
        SELECT string_agg(format('t.%1$I %2$s ($1).%1$I', a.attname,
            CASE WHEN i.indnullsnotdistinct THEN 'IS NOT DISTINCT FROM' ELSE '=' END), ' AND ')
        FROM pg_attribute AS a WHERE a.attrelid = rel AND a.attnum = ANY (i.indkey)
    ) AS key (condition)
    WHERE i.indrelid = rel AND i.indisunique AND i.indpred IS NULL AND i.indexprs IS NULL
$$;

-- A row that the subscriber wrote itself must not stop replication with a duplicate key. One that only shares
-- its number with the publisher's, such as a hold, stays under a negative number. Any other gives way.
CREATE OR REPLACE FUNCTION retention._make_room_for_replicated_row()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    rel constant regclass := TG_RELID;
    number constant name := (
        SELECT min(a.attname::text) FROM pg_attribute AS a WHERE a.attrelid = TG_RELID AND a.attidentity <> '');
    own_fields jsonb;
    own_row text;
BEGIN
    -- Any superuser's session can call itself a replica.
    IF NOT EXISTS (SELECT FROM pg_stat_subscription AS s WHERE s.pid = pg_backend_pid()) THEN
        RETURN NEW;
    END IF;
    FOR own_fields, own_row IN EXECUTE format(
        'DELETE FROM %s AS t WHERE %s RETURNING jsonb_strip_nulls(to_jsonb(t)), t::text',
        rel, retention._duplicates_of(rel)) USING NEW
    LOOP
        -- A copy of the same row, as a dump would have left, needs no keeping.
        CONTINUE WHEN number IS NULL OR to_jsonb(NEW) @> own_fields;
        EXECUTE format(
            'INSERT INTO %1$s OVERRIDING SYSTEM VALUE SELECT kept.* FROM jsonb_populate_record($1::%1$s, '
            '(SELECT jsonb_build_object(%2$L, least(min(%2$I), $2, 0) - 1) FROM %1$s)) AS kept', rel, number)
        USING own_row, (to_jsonb(NEW) ->> number)::bigint;
    END LOOP;
    IF number IS NOT NULL THEN
        EXECUTE format('SELECT setval(%1$L, ($1).%2$I) FROM %1$s WHERE last_value <= ($1).%2$I',
            pg_get_serial_sequence(rel::text, number), number) USING NEW;
    END IF;
    RETURN NEW;
END
$$;

CREATE OR REPLACE FUNCTION retention._prepare_replication()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    tables constant oid[] := ARRAY(
        SELECT c.oid FROM pg_class AS c WHERE c.oid IN (SELECT retention._dumped_relations()) AND c.relkind = 'r');
    publications constant text := (
        SELECT string_agg(quote_ident(p.pubname), ', ' ORDER BY p.pubname) FROM retention._publications(tables) AS p);
    rel regclass;
BEGIN
    FOREACH rel IN ARRAY tables LOOP
        EXECUTE format(
            'CREATE OR REPLACE TRIGGER make_room BEFORE INSERT ON %1$s '
            'FOR EACH ROW EXECUTE FUNCTION retention._make_room_for_replicated_row(); '
            'ALTER TABLE %1$s ENABLE REPLICA TRIGGER make_room', rel);
        -- An earlier version left them behind on a subscriber.
        PERFORM retention._advance_sequences(rel);
    END LOOP;
    IF publications IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('publication %s takes in the tables of pg_retention', publications),
            DETAIL = 'A subscriber that lacks this version of pg_retention stops at the first change to them.',
            HINT = 'On each subscriber, create or update the extension, '
                'and then run ALTER SUBSCRIPTION ... REFRESH PUBLICATION, which copies the holds.';
    END IF;
END
$$;
