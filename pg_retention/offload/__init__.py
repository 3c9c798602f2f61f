"""Moving archived rows to Parquet files. Its modules need pyarrow, which is an optional extra."""
