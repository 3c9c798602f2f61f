-- What a mistaken declaration is told. Each error names the cause, its hint gives the mend, and nothing is stored.
BEGIN;
SELECT no_plan();

CREATE TABLE events (
    id integer PRIMARY KEY,
    at timestamptz,
    written_at timestamp,
    day date,
    epoch bigint,
    token uuid,
    body text,
    done boolean
);
CREATE VIEW recent AS SELECT at FROM events;

-- Passes if set_delete_policy(arguments) fails with this in its message, and that in its hint.
CREATE FUNCTION refused(arguments text, message text, hint text DEFAULT '')
RETURNS text
LANGUAGE plpgsql
AS $$
DECLARE
    advice text;
BEGIN
    EXECUTE format('SELECT retention.set_delete_policy(%s)', arguments);
    RETURN fail(arguments);
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS advice = PG_EXCEPTION_HINT;
    RETURN alike(format('%s HINT: %s', SQLERRM, advice), format('%%%s%% HINT: %%%s%%', message, hint), arguments);
END
$$;

-- A period has a unit that cannot be mistaken, and zero never means "for ever".
SELECT refused($$'p', 'events', 'at', '7'$$, 'has no unit', '"7 days"');
SELECT refused($$'p', 'events', 'at', '6m'$$, 'is ambiguous', '"6 months"');
SELECT refused($$'p', 'events', 'at', '0 days'$$, 'is zero', 'pause');
SELECT refused($$'p', 'events', 'at', '-1 day'$$, 'is negative', '"90 days"');
SELECT refused($$'p', 'events', keep_newest => 0, order_by => 'id'$$, 'at least 1', 'pause');

-- A policy has a name, an application's table, and one way to say when a row expires.
SELECT refused($$' ', 'events', 'at', '1 year'$$, 'name is missing');
SELECT refused($$'p', 'evnts', 'at', '1 year'$$, '"evnts" does not exist');
SELECT refused($$'p', 'recent', 'at', '1 year'$$, 'is not a table');
SELECT refused($$'p', 'retention._audit', 'at', '1 year'$$, 'belongs to PostgreSQL or to pg_retention');
SELECT refused($$'p', 'events'$$, 'does not say when', 'expires_at');
SELECT refused($$'p', 'events', 'at'$$, 'clock needs keep');
SELECT refused($$'p', 'events', 'at', '1 year', expires_at => 'at'$$, 'cannot be used together');

-- A clock that could be read in two ways must say which.
SELECT refused($$'p', 'events', 'created', '1 year'$$, 'column "created" does not exist', 'public.events');
SELECT refused($$'p', 'events', 'now()', '1 year'$$, 'does not depend on the row');
SELECT refused($$'p', 'events', 'done', '1 year'$$, 'is not a time');
SELECT refused($$'p', 'events', 'written_at', '1 year'$$, 'needs a time_zone');
SELECT refused($$'p', 'events', 'day', '1 year', time_zone => '+05'$$, 'not the name of a zone');
SELECT refused($$'p', 'events', 'day', '1 year', time_zone => 'Mars/Olympus'$$, 'not the name of a zone');
SELECT refused($$'p', 'events', 'epoch', '1 year'$$, 'needs a clock_unit', $$'ms'$$);
SELECT refused($$'p', 'events', 'epoch', '1 year', clock_unit => 'yyyymmdd'$$, 'needs a time_zone');
SELECT refused($$'p', 'events', 'token', '1 year', clock_unit => 'ms'$$, 'needs a clock_unit', 'uuidv7');
SELECT refused($$'p', 'events', 'body', '1 year'$$, 'needs a clock_unit', 'iso8601');

-- An argument that would change nothing is refused, since its author believes that it does.
SELECT refused($$'p', 'events', 'at', '1 year', clock_unit => 'ms'$$, 'takes no clock_unit');
SELECT refused($$'p', 'events', 'at', '1 year', time_zone => 'Asia/Tokyo'$$, 'time_zone would have no effect');
SELECT refused($$'p', 'events', 'epoch', '1 year', clock_unit => 's', time_zone => 'UTC'$$, 'no effect');
SELECT refused($$'p', 'events', keep_newest => 3, per => 'body', order_by => 'body'$$, 'order_by would have no');
SELECT refused($$'p', 'events', keep_newest => 3, per => 'id', order_by => 'at'$$, 'keep_newest would have no');

-- A condition is one boolean expression, and cannot reach outside its parentheses.
SELECT refused($$'p', 'events', 'at', '1 year', 'id = 2) OR (id = 1'$$, 'not a single expression');
SELECT refused($$'p', 'events', 'at', '1 year', 'true; DROP TABLE events'$$, 'not a single expression');
SELECT refused($$'p', 'events', 'at', '1 year', 'id'$$, 'not boolean');
SELECT refused($$'p', 'events', 'at', '1 year', 'count(*) > 1'$$, 'aggregate');

-- Groups and ranks take plain lists of columns.
SELECT refused($$'p', 'events', 'at', '1 year', group_by => 'nope'$$, 'column "nope"', 'id, at');
SELECT refused($$'p', 'events', keep_newest => 1, order_by => 'id DESC'$$, 'not a column', 'no ASC or DESC');

-- A policy stays within its own bounds on every date: a year has 365 days or 366.
SELECT refused($$'p', 'events', 'at', '1 year', min_keep => '366 days'$$, 'shorter than the approved min_keep');
SELECT refused($$'p', 'events', 'at', '1 year', max_keep => '365 days'$$, 'longer than the approved max_keep');
SELECT refused($$'p', 'events', keep_newest => 9, order_by => 'id', max_newest => 5$$, 'approved max_newest');

SELECT is_empty('SELECT name FROM retention.policies', 'no policy was stored');
SELECT is_empty($$SELECT change FROM retention.policy_history WHERE object = 'policy'$$, 'and none was recorded');

SELECT finish();
ROLLBACK;
