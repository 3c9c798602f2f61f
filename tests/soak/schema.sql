-- User 0 is always held. Users 1 to 9 are held now and then. Only rows of users from 10 on change hands.

CREATE SEQUENCE tick;

CREATE FUNCTION some_user() RETURNS integer LANGUAGE sql
RETURN 1 + floor(random() * 60);

-- A tenth are too young for any policy, and a tenth are due to be cleared but not deleted.
CREATE FUNCTION some_time() RETURNS timestamptz LANGUAGE sql
RETURN now() - interval '1 day' * (ARRAY[0, 10, 40, 50, 60, 70, 80, 90, 100, 110])[1 + floor(random() * 10)];

CREATE TABLE owners (id integer PRIMARY KEY, user_id integer);
CREATE TABLE items (
    id bigint PRIMARY KEY DEFAULT nextval('tick'),
    user_id integer DEFAULT some_user(),
    created_at timestamptz DEFAULT some_time(),
    owner_id integer DEFAULT some_user() REFERENCES owners ON DELETE CASCADE,
    body text DEFAULT 'payload'
);
CREATE TABLE children (
    id bigint PRIMARY KEY DEFAULT nextval('tick'),
    user_id integer DEFAULT some_user(),
    item_id bigint REFERENCES items ON DELETE CASCADE
);
CREATE TABLE mentions (
    id bigint PRIMARY KEY DEFAULT nextval('tick'),
    user_id integer DEFAULT some_user(),
    item_id bigint REFERENCES items ON DELETE SET NULL
);
CREATE TABLE pings (
    id bigint PRIMARY KEY DEFAULT nextval('tick'),
    user_id integer DEFAULT some_user(),
    created_at timestamptz DEFAULT some_time()
);
CREATE TABLE events (LIKE pings INCLUDING ALL, operation bigint);
CREATE TABLE versions (LIKE pings INCLUDING ALL, app integer DEFAULT some_user());
CREATE TABLE lines (LIKE pings INCLUDING DEFAULTS) PARTITION BY RANGE (created_at);
-- These have no triggers, so that batches read them ahead. Writers keep the ledger of what they put in.
CREATE TABLE visits (LIKE pings INCLUDING ALL);
CREATE TABLE baskets (LIKE pings INCLUDING ALL);
CREATE TABLE goods (id bigint DEFAULT nextval('tick'), basket_id bigint REFERENCES baskets ON DELETE CASCADE);
CREATE TABLE ledger (target text, user_id integer, change integer);
-- A trigger deletes the notes of each ping, and must leave those that are held.
CREATE TABLE notes (id bigint DEFAULT nextval('tick'), user_id integer DEFAULT some_user(), ping_id bigint);
CREATE INDEX ON notes (ping_id);
CREATE INDEX ON goods (basket_id);
CREATE INDEX ON items (created_at);
CREATE INDEX ON children (item_id);
CREATE INDEX ON mentions (item_id);
CREATE INDEX ON events (operation);
CREATE INDEX ON versions (app, id);
INSERT INTO owners SELECT
    n AS id,
    n AS user_id
FROM generate_series(0, 60) AS n;

-- All that a policy could take, once for each user whose hold covers it.
-- noqa: disable=AL03,LT09,LT14
CREATE VIEW intact (part, id, user_id) AS
SELECT 'items', id, unnest(ARRAY[user_id, owner_id]) FROM items
UNION ALL
SELECT 'body', id, unnest(ARRAY[user_id, owner_id]) FROM items WHERE body IS NOT null
UNION ALL
SELECT 'children', id, user_id FROM children
UNION ALL
SELECT 'mentions', id, user_id FROM mentions WHERE item_id IS NOT null
UNION ALL
SELECT 'pings', id, user_id FROM pings
UNION ALL
SELECT 'notes', id, user_id FROM notes
UNION ALL
SELECT 'visits', id, user_id FROM visits
UNION ALL
SELECT 'events', id, user_id FROM events
UNION ALL
SELECT 'lines', id, user_id FROM lines
UNION ALL
SELECT 'versions', id, user_id FROM versions;
-- noqa: enable=all

-- Rows that a writer saved, noted in the transaction that saved them.
CREATE TABLE promised (part text, id bigint);

-- What really went, noted by triggers. The writers never delete or clear anything in these tables.
CREATE TABLE gone (
    target text,
    action text,
    was jsonb,
    tick bigint DEFAULT nextval('tick'),
    xid xid8 DEFAULT pg_current_xact_id()
);
CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.gone VALUES ('public.' || TG_TABLE_NAME, TG_ARGV[0], to_jsonb(OLD));
    RETURN NULL;
END
$$;
CREATE TRIGGER deleted AFTER DELETE ON items FOR EACH ROW EXECUTE FUNCTION witness('delete');
CREATE TRIGGER cleared AFTER UPDATE OF body ON items FOR EACH ROW EXECUTE FUNCTION witness('clear');
CREATE TRIGGER deleted AFTER DELETE ON children FOR EACH ROW EXECUTE FUNCTION witness('cascade');
CREATE TRIGGER unset AFTER UPDATE OF item_id ON mentions FOR EACH ROW EXECUTE FUNCTION witness('set_null');
CREATE TRIGGER deleted AFTER DELETE ON pings FOR EACH ROW EXECUTE FUNCTION witness('delete');
CREATE TRIGGER deleted AFTER DELETE ON events FOR EACH ROW EXECUTE FUNCTION witness('delete');
CREATE TRIGGER deleted AFTER DELETE ON versions FOR EACH ROW EXECUTE FUNCTION witness('delete');
CREATE TRIGGER deleted AFTER DELETE ON notes FOR EACH ROW EXECUTE FUNCTION witness('trigger');

CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM public.notes WHERE ping_id = OLD.id;
    RETURN NULL;
END
$$;
CREATE TRIGGER tidy AFTER DELETE ON pings FOR EACH ROW EXECUTE FUNCTION tidy();

-- A drop fires no trigger, so lines are noted as they come instead.
CREATE TABLE supplied_lines (LIKE pings);
CREATE FUNCTION supply_partition() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    number constant bigint := nextval('tick');
    start constant timestamptz := timestamptz '2000-01-01' + number * interval '1 second';
BEGIN
    EXECUTE format('CREATE TABLE lines_%s (LIKE lines INCLUDING DEFAULTS)', number);
    EXECUTE format('WITH line AS (INSERT INTO lines_%s (created_at) SELECT $1 FROM generate_series(1, 20) RETURNING *)
        INSERT INTO supplied_lines TABLE line', number) USING start;
    EXECUTE format('ALTER TABLE lines ATTACH PARTITION lines_%s FOR VALUES FROM (%L) TO (%L)',
        number, start, start + interval '1 second');
END
$$;

SELECT retention.configure(actor => 'soak', policy_ref => 'soak');
SELECT retention.set_subject(target, 'user', 'user_id')
FROM unnest('{owners, items, children, mentions, pings, notes, visits, events, versions, lines}'::regclass[])
    AS target;
SELECT retention.set_delete_policy('item', 'items', clock => 'created_at', keep => '30 days');
SELECT retention.set_clear_policy('body', 'items', clock => 'created_at', keep => '7 days', columns => '{body}');
SELECT retention.set_delete_policy('ping', 'pings', clock => 'created_at', keep => '30 days');
SELECT retention.set_delete_policy('visit', 'visits', clock => 'created_at', keep => '30 days');
SELECT retention.set_delete_policy('basket', 'baskets', clock => 'created_at', keep => '30 days');
SELECT retention.set_delete_policy('event', 'events', 'created_at', '30 days', group_by => 'operation');
SELECT retention.set_delete_policy('version', 'versions', keep_newest => 3, per => 'app', order_by => 'id');
SELECT retention.set_partition_policy('line', 'lines', keep => '30 days', premake => 1);
SELECT retention.set_archive('item');
SELECT retention.place_hold('user', '0', reason => 'always', actor => 'soak');

-- Members are erased on request. Their posts are cleared, and their bills are deleted once no minimum keeps them.
CREATE TABLE members (id bigint PRIMARY KEY DEFAULT nextval('tick'));
CREATE TABLE posts (
    id bigint DEFAULT nextval('tick'),
    member_id bigint REFERENCES members ON DELETE CASCADE,
    body text DEFAULT 'payload'
);
CREATE TABLE bills (
    id bigint DEFAULT nextval('tick'),
    member_id bigint NOT NULL REFERENCES members,
    created_at timestamptz DEFAULT some_time()
);
CREATE INDEX ON posts (member_id);
CREATE INDEX ON bills (member_id);
CREATE TABLE enrolled (target text, id bigint, member_id bigint, created_at timestamptz);
CREATE FUNCTION enrol() RETURNS bigint LANGUAGE sql AS $$
    WITH member AS (INSERT INTO members DEFAULT VALUES RETURNING *),
    post AS (INSERT INTO posts (member_id) SELECT id FROM member, generate_series(1, 5) RETURNING *),
    bill AS (INSERT INTO bills (member_id) SELECT id FROM member, generate_series(1, 3) RETURNING *)
    INSERT INTO enrolled
    SELECT 'public.members', id, id, NULL::timestamptz FROM member
    UNION ALL SELECT 'public.posts', id, member_id, NULL FROM post
    UNION ALL SELECT 'public.bills', id, member_id, created_at FROM bill
    RETURNING member_id
$$;
CREATE VIEW erased AS
SELECT
    e.target,
    e.member_id,
    e.created_at
FROM enrolled AS e
WHERE e.id NOT IN (
    SELECT m.id FROM members AS m
    UNION ALL
    SELECT b.id FROM bills AS b
    UNION ALL
    SELECT p.id FROM posts AS p
    WHERE p.body IS NOT null
);
SELECT retention.set_subject('members', 'member', 'id');
SELECT retention.set_minimum('tax', 'bills', clock => 'created_at', keep => '20 days');
SELECT retention.set_erasure_rule('members', 'member', 'delete');
SELECT retention.set_erasure_rule('bills', 'member', 'delete');
SELECT retention.set_erasure_rule('posts', 'member', 'clear', columns => '{member_id, body}');

-- Widens the moment between a batch's log line and its commit, so that faults land there too.
CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_sleep(0.02);
    RETURN NULL;
END
$$;
CREATE TRIGGER linger AFTER UPDATE ON retention._stage
FOR EACH ROW WHEN (new.affected > old.affected) EXECUTE FUNCTION linger();
