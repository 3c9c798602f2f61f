-- Calls one of the entries in the planner's api folder with keyword arguments. Refusals come back as
-- data, since an error raised in Python would carry a traceback.
CREATE OR REPLACE FUNCTION retention._ask(entry text, arguments jsonb)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
DECLARE
    reply constant jsonb := CASE WHEN retention._is_trimming()
        THEN retention._stored_reply(entry, arguments) ELSE retention._python(entry, arguments) END;
BEGIN
    IF reply ->> 'refusal' IS NOT NULL THEN
        RETURN retention._refuse(
            reply #>> '{refusal,sqlstate}', reply #>> '{refusal,message}',
            reply #>> '{refusal,detail}', reply #>> '{refusal,hint}');
    END IF;
    RETURN nullif(reply -> 'result', 'null');
END
$$;

-- RAISE, for a detail or a hint that may be absent. It has a result so that it can follow RETURN,
-- which unlike PERFORM keeps the call's text out of the error's context.
CREATE OR REPLACE FUNCTION retention._refuse(code text, message text, detail text, hint text)
RETURNS jsonb
LANGUAGE plpgsql
AS $$
BEGIN
    IF detail <> '' AND hint <> '' THEN
        RAISE USING ERRCODE = code, MESSAGE = message, DETAIL = detail, HINT = hint;
    ELSIF detail <> '' THEN
        RAISE USING ERRCODE = code, MESSAGE = message, DETAIL = detail;
    ELSIF hint <> '' THEN
        RAISE USING ERRCODE = code, MESSAGE = message, HINT = hint;
    END IF;
    RAISE USING ERRCODE = code, MESSAGE = message;
END
$$;
