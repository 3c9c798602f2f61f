CREATE OR REPLACE VIEW retention.offloaded_files AS
SELECT
    f.destination,
    f.path AS file,
    f.policy,
    f.source,
    f.archive,
    f.row_count,
    f.bytes,
    f.sha256,
    f.columns,
    f.run_id,
    f.audit_id,
    f.moved_at,
    f.expires_at,
    f.state = 'published' AS is_published
FROM retention._offload_file AS f
WHERE f.state IN ('moved', 'published');
COMMENT ON VIEW retention.offloaded_files IS
'Each Parquet file that archived rows were moved to. No hold, erasure or expiry reaches it.';
