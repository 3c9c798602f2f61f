-- The expired rows that stayed, as counted by the last pass that reached the end of its table.
ALTER TABLE retention._policy_state
ADD COLUMN held bigint,
ADD COLUMN protected bigint,
ADD COLUMN no_clock bigint,
-- Rows that should have gone and did not.
ADD COLUMN stuck bigint,
ADD COLUMN stuck_because text;

-- Chosen by the caller, who can then ask any connection for the result.
ALTER TABLE retention._run ADD COLUMN call_id uuid;
