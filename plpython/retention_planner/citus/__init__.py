"""What is particular to Citus: which rows lie together, and statements and walks for shards."""
