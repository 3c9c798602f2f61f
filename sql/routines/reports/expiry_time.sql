-- What the planner's reports/expiry_time.py needs beside a policy's facts.
CREATE OR REPLACE FUNCTION retention._expiry_facts(policy retention._policy, params jsonb)
RETURNS jsonb
LANGUAGE sql STABLE
AS $$
    SELECT jsonb_build_object(
        'policies', retention._compiled_policies(), 'keep', params -> 'keep',
        'layout', CASE WHEN policy.type = 'partition' THEN retention._required_layout(policy) END)
$$;
