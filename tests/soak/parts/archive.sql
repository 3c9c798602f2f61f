-- Rows go to their archives and come back, in every way that a policy can take them. No trigger slows a batch.
-- noqa: disable=all

CREATE TABLE parcels (LIKE pings INCLUDING ALL, body text DEFAULT md5(random()::text));
CREATE TABLE stamps (LIKE parcels INCLUDING ALL, parcel_id bigint REFERENCES parcels ON DELETE CASCADE);
CREATE TABLE labels (LIKE parcels INCLUDING ALL, parcel_id bigint REFERENCES parcels ON DELETE SET NULL);
CREATE TABLE letters (LIKE parcels INCLUDING ALL);
CREATE TABLE drafts (LIKE parcels INCLUDING ALL);
CREATE TABLE shelves (LIKE parcels INCLUDING DEFAULTS) PARTITION BY RANGE (created_at);
CREATE INDEX ON stamps (parcel_id);
CREATE INDEX ON labels (parcel_id);

SELECT retention.set_subject(target, 'user', 'user_id')
FROM unnest('{parcels, stamps, labels, letters, drafts, shelves}'::regclass[]) AS target;
SELECT retention.set_delete_policy('parcel', 'parcels', clock => 'created_at', keep => '30 days');
SELECT retention.set_clear_policy('letter', 'letters', clock => 'created_at', keep => '30 days', columns => '{body}');
SELECT retention.set_delete_policy('draft', 'drafts', keep_newest => 1, per => 'user_id', order_by => 'id');
SELECT retention.set_partition_policy('shelf', 'shelves', keep => '30 days', premake => 1);
SELECT retention.set_archive(policy) FROM unnest('{parcel, letter, draft, shelf}'::text[]) AS policy;

-- Each value that a policy could take, wherever it is now.
CREATE FUNCTION kept_in(home text) RETURNS TABLE (target text, id bigint, user_id integer, value text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    FOREACH target IN ARRAY '{parcels, stamps, labels, letters, drafts, shelves}'::text[] LOOP
        RETURN QUERY EXECUTE format('SELECT %L::text, id, user_id, %s FROM %I.%I WHERE %2$s IS NOT NULL',
            'public.' || target, CASE target WHEN 'labels' THEN 'parcel_id::text' ELSE 'body' END, home, target);
    END LOOP;
END
$$;

-- The same, noted in the transaction that wrote it.
CREATE TABLE posted (target text, id bigint, user_id integer, value text);

CREATE VIEW misplaced AS
WITH kept AS MATERIALIZED (SELECT * FROM kept_in('public') UNION ALL SELECT * FROM kept_in('archive'))
SELECT 'lost', * FROM (TABLE posted EXCEPT ALL TABLE kept) AS lost
UNION ALL
SELECT 'doubled', * FROM (TABLE kept EXCEPT ALL TABLE posted) AS doubled;

CREATE FUNCTION post() RETURNS void LANGUAGE sql AS $$
    WITH parcel AS (INSERT INTO parcels SELECT FROM generate_series(1, 10) RETURNING *),
    stamp AS (INSERT INTO stamps (parcel_id) SELECT id FROM parcel, generate_series(1, 2) RETURNING *),
    label AS (INSERT INTO labels (parcel_id) SELECT id FROM parcel RETURNING *),
    letter AS (INSERT INTO letters SELECT FROM generate_series(1, 10) RETURNING *),
    draft AS (INSERT INTO drafts SELECT FROM generate_series(1, 10) RETURNING *)
    INSERT INTO posted
    SELECT 'public.parcels', id, user_id, body FROM parcel
    UNION ALL SELECT 'public.stamps', id, user_id, body FROM stamp
    UNION ALL SELECT 'public.labels', id, user_id, parcel_id::text FROM label
    UNION ALL SELECT 'public.letters', id, user_id, body FROM letter
    UNION ALL SELECT 'public.drafts', id, user_id, body FROM draft
$$;

CREATE FUNCTION put_up_shelf() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    number constant bigint := nextval('tick');
    start constant timestamptz := timestamptz '2000-01-01' + number * interval '1 second';
BEGIN
    EXECUTE format('CREATE TABLE shelves_%s (LIKE shelves INCLUDING DEFAULTS)', number);
    EXECUTE format($sql$
        WITH shelf AS (INSERT INTO shelves_%s (created_at) SELECT $1 FROM generate_series(1, 8) RETURNING *)
        INSERT INTO posted SELECT 'public.shelves', id, user_id, body FROM shelf$sql$, number) USING start;
    EXECUTE format('ALTER TABLE shelves ATTACH PARTITION shelves_%s FOR VALUES FROM (%L) TO (%L)',
        number, start, start + interval '1 second');
END
$$;
SELECT post(), put_up_shelf();
