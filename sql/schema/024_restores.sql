ALTER TABLE retention._run
DROP CONSTRAINT _run_started_by_check,
ADD CONSTRAINT _run_started_by_check CHECK (started_by IN ('purge', 'maintain', 'erase', 'restore', 'offload'));

-- The batches that a restore is to put back, in order. Every restore lists them afresh.
CREATE UNLOGGED TABLE retention._restore_queue (
    run_id bigint,
    position bigint,
    policy text NOT NULL,
    batch timestamptz NOT NULL,
    rels oid[],
    tids tid[],
    -- NULL until it has had its turn.
    outcome retention._restored[],
    PRIMARY KEY (run_id, position)
);

-- About how much room the rows take in the policy's archive; NULL if it has none.
ALTER TYPE retention.plan_row ADD ATTRIBUTE archived_bytes bigint;
