-- The size of each table under a policy, once a day; see _sample_sizes().
CREATE TABLE retention._size_sample (
    day date NOT NULL,
    target text NOT NULL,
    row_count bigint NOT NULL,
    bytes bigint NOT NULL,
    partitions integer,
    PRIMARY KEY (day, target)
);

SELECT pg_catalog.pg_extension_config_dump('retention._size_sample', '');
