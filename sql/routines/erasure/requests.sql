-- Asking for an erasure, and taking that back. A request changes nothing by itself.

CREATE OR REPLACE FUNCTION retention._period_after(moment timestamptz, period text, argument text)
RETURNS timestamptz
LANGUAGE sql
SET timezone = 'UTC'
AS $$
    SELECT moment + CASE WHEN period ~ '^\s*0+\s*[a-z]*\s*$' THEN '0'
        -- A connection with no planner can give the usual periods.
        WHEN period ~* '^[1-9][0-9]{0,2} ?(d|h|(minute|hour|day|week|month|year)s?)$' THEN period ELSE
        retention._ask('run.normal_period', jsonb_build_object('text', period, 'what', argument)) #>> '{}' END::interval
$$;

CREATE OR REPLACE FUNCTION retention.request_erasures(
    kind text, ids text[], reason text DEFAULT null, actor text DEFAULT null, grace text DEFAULT null,
    due text DEFAULT null, requested_at timestamptz DEFAULT null
)
RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
#variable_conflict use_column
DECLARE
    new retention._erasure;
    digest_key bytea;
    digests bytea[];
BEGIN
    PERFORM retention._refuse_on_subscriber();
    new.kind := retention._known_kind(kind);
    new.reason := retention._required(reason, 'reason', 'Say why the subject is erased, such as a ticket number.');
    new.actor := retention._required(actor, 'actor', 'Say who is asking for the erasure.');
    new.requested_at := coalesce(requested_at, statement_timestamp());
    IF new.requested_at NOT BETWEEN '1970-01-02' AND clock_timestamp() THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('requested_at "%s" is out of range', requested_at),
            HINT = 'Give the time at which the request was first made. To put an erasure off, pass grace.';
    END IF;
    new.starts_at := retention._period_after(new.requested_at, coalesce(grace, '0'), 'grace');
    new.due_at := retention._period_after(new.requested_at, coalesce(due, '30 days'), 'due');
    IF new.starts_at > new.due_at THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'grace would end after the request is due', HINT = 'Pass a shorter grace, or a longer due.';
    END IF;
    digest_key := retention._digest_key();
    WITH given AS (
        SELECT i.*, retention._id_digest(digest_key, i.subject_id) AS digest
        FROM retention._checked_ids(new.kind, ids) AS i
    ), stored AS (
        INSERT INTO retention._erasure (
            kind, subject_id, untrimmed_id, id_digest, reason, actor, requested_at, starts_at, due_at)
        SELECT new.kind, g.subject_id, g.untrimmed_id, g.digest, new.reason, new.actor, new.requested_at,
            new.starts_at, new.due_at
        FROM given AS g ORDER BY g.place
        ON CONFLICT (kind, id_digest) WHERE finished_at IS NULL DO NOTHING
    )
    SELECT array_agg(g.digest ORDER BY g.place) INTO digests FROM given AS g;
    RETURN ARRAY(
        SELECT (SELECT e.request_id FROM retention._erasure AS e WHERE e.id_digest = d.digest AND e.kind = new.kind
                ORDER BY e.finished_at DESC NULLS FIRST LIMIT 1)
        FROM unnest(digests) AS d (digest));
END
$$;
COMMENT ON FUNCTION retention.request_erasures IS
'Stores a request for each id, or none if one does not fit. Returns their numbers. requested_at replays earlier ones.';

CREATE OR REPLACE FUNCTION retention.request_erasure(
    kind text, id text, reason text DEFAULT null, actor text DEFAULT null, grace text DEFAULT null,
    due text DEFAULT null, requested_at timestamptz DEFAULT null
)
RETURNS bigint
LANGUAGE sql
AS $$
    SELECT (retention.request_erasures(kind, ARRAY[id], reason, actor, grace, due, requested_at))[1]
$$;
COMMENT ON FUNCTION retention.request_erasure IS
'Stores a request to erase one subject, and returns its number. A subject has one open request at most.';

CREATE OR REPLACE FUNCTION retention.cancel_erasure(
    request_id bigint, reason text DEFAULT null, actor text DEFAULT null
)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    why constant text := retention._required(reason, 'reason', 'Say why the subject is no longer to be erased.');
    who constant text := retention._required(actor, 'actor', 'Say who is cancelling the request.');
    ended text;
BEGIN
    PERFORM retention._close_gate();
    UPDATE retention._erasure AS e
    SET state = 'cancelled', problem = NULL, finished_at = clock_timestamp(), cancel_reason = why, cancelled_by = who,
        subject_id = CASE WHEN NOT retention._is_concealed(e.kind) THEN e.subject_id END, untrimmed_id = NULL
    WHERE e.request_id = cancel_erasure.request_id AND e.finished_at IS NULL;
    IF NOT FOUND THEN
        SELECT e.state INTO ended FROM retention._erasure AS e WHERE e.request_id = cancel_erasure.request_id;
        RAISE undefined_object USING
            MESSAGE = format('request %s %s', request_id, coalesce('is already ' || ended, 'does not exist')),
            HINT = 'See retention.erasures.';
    END IF;
    PERFORM retention._forget_held_ids();
END
$$;
COMMENT ON FUNCTION retention.cancel_erasure IS
'Ends a request after the current batch. What has been erased already stays erased.';
