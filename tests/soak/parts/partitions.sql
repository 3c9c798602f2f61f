-- Feeds are converted one after another, and the partitions of slices are filled and shrunk again and again.
-- noqa: disable=all

-- Every row that was committed to either, noted in the same transaction.
CREATE TABLE fed (target text, id bigint, user_id integer, created_at timestamptz);
CREATE TABLE feeds (number integer PRIMARY KEY, is_converted boolean DEFAULT false, begun_at timestamptz DEFAULT now());
-- A swap gives a partition a new OID.
CREATE TABLE slice_oids (partition oid PRIMARY KEY);

CREATE TABLE slices (id bigint DEFAULT nextval('tick'), user_id integer, created_at timestamptz, body text)
PARTITION BY RANGE (created_at);
CREATE INDEX ON slices (id);
CREATE TABLE slices_2001 PARTITION OF slices FOR VALUES FROM ('2001-01-01') TO ('2002-01-01');
CREATE TABLE slices_2002 PARTITION OF slices FOR VALUES FROM ('2002-01-01') TO ('2003-01-01');
SELECT retention.set_subject('slices', 'user', 'user_id');
SELECT retention.set_partition_policy('slice', 'slices', keep => '30 days', premake => 1);

CREATE FUNCTION put(target text, user_id integer, created_at timestamptz, how_many integer DEFAULT 1)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Many rows are of any user, and wide enough to be worth a shrink.
    EXECUTE format($sql$
        WITH new AS (
            INSERT INTO %s (user_id, created_at, body)
            SELECT coalesce($1, some_user()), $2, CASE WHEN $3 > 1 THEN repeat('x', 1800) END
            FROM generate_series(1, $3) RETURNING id, user_id, created_at)
        INSERT INTO fed SELECT %1$L, * FROM new$sql$, target) USING user_id, created_at, how_many;
END
$$;

CREATE FUNCTION begin_feed() RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    number constant integer := (SELECT count(*) FROM feeds);
    name constant text := 'public.feed_' || number;
BEGIN
    EXECUTE format('CREATE TABLE %s (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, user_id integer,
        created_at timestamptz NOT NULL, body text)', name);
    PERFORM put(name, NULL, now() - interval '90 days', 300), put(name, 0, now() - interval '90 days');
    PERFORM retention.set_subject(name::regclass, 'user', 'user_id');
    INSERT INTO feeds VALUES (number);
    RETURN number;
END
$$;
SELECT begin_feed();

CREATE FUNCTION refill(year integer) RETURNS void LANGUAGE sql AS $$
    INSERT INTO slice_oids VALUES (('slices_' || year)::regclass) ON CONFLICT DO NOTHING;
    SELECT put('public.slices', 0, make_date(year, 6, 1)), put('public.slices', NULL, make_date(year, 6, 1), 300)
    WHERE pg_table_size('slices_' || year) < 512 * 1024;
$$;
SELECT refill(2001), refill(2002);

-- What pgbench runs. A few rows are for a partition that is being shrunk, or beyond the bound of a conversion.
CREATE FUNCTION feed() RETURNS void LANGUAGE sql AS $$
    SELECT put('public.feed_' || max(number), NULL, now() + CASE WHEN random() < 0.02 THEN interval '9 days' ELSE '0' END)
    FROM feeds;
    SELECT put('public.slices', 0, CASE WHEN random() < 0.02 THEN '2001-06-01' ELSE now() END);
$$;

CREATE FUNCTION still_there(first_feed integer DEFAULT 0) RETURNS TABLE (target text, id bigint, user_id integer)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    FOR target IN SELECT 'public.feed_' || number FROM feeds WHERE number >= first_feed UNION ALL SELECT 'public.slices'
    LOOP
        RETURN QUERY EXECUTE format('SELECT %L::text, id, user_id FROM %1$s', target);
    END LOOP;
END
$$;

CREATE VIEW never_to_go AS
SELECT target, id, user_id FROM fed WHERE user_id = 0 OR created_at > now() - interval '30 days';
