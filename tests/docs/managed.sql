CREATE TABLE events (at timestamptz);
-- The page takes these two files to be there.
\! printf '[settings]\nactor = "dba"\npolicy_ref = "v1"\n' > retention.toml
\! echo "SELECT retention.set_delete_policy('events', 'events', clock => 'at', keep => '1 year')" > declarations.sql
