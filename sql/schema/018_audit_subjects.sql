-- Ids of one kind, packed as in retention._change.
CREATE TYPE retention._subject_ids AS (
    kind text, uuid_ids uuid [], bigint_ids bigint [], text_ids text [], counts bigint []
);

-- The defaults are what holds for a record of 0.1.0.
ALTER TABLE retention._audit
-- The rows' subjects other than their table's first: its others, and those of their owners.
ADD COLUMN further retention._subject_ids[],
-- Whether the record names every subject that its rows had.
ADD COLUMN names_all boolean NOT NULL DEFAULT false,
-- Its number in _audit_index. It is not indexed if this is lower than every number there.
ADD COLUMN place bigint NOT NULL DEFAULT 0;
ALTER TABLE retention._audit ALTER COLUMN further SET STORAGE EXTERNAL;

CREATE INDEX _audit_place ON retention._audit (place);
CREATE INDEX _audit_gap ON retention._audit (target, purged_at) WHERE NOT names_all;

-- Which records have which ids, by the ids' hashes. The rows with one `first_place` are a segment, which
-- covers a run of records. A dump leaves this out, since hashes differ between machines and encodings.
CREATE TABLE retention._audit_index (
    -- The last bits of each hash.
    shelf integer,
    first_place bigint,
    id_hashes integer[] NOT NULL,
    -- For each hash, its record's place less `first_place`.
    numbers smallint[] NOT NULL,
    PRIMARY KEY (shelf, first_place)
);
CREATE INDEX _audit_index_segment ON retention._audit_index (first_place);
ALTER TABLE retention._audit_index
ALTER COLUMN id_hashes SET STORAGE EXTERNAL,
ALTER COLUMN numbers SET STORAGE EXTERNAL;

-- Some rows of one table or partition.
CREATE TYPE retention._places AS (rel oid, tids tid []);

-- Of some rows, how many a hold covers, and how many a hold or a minimum does. Each of `minimums` has a name
-- and an end.
CREATE TYPE retention._kept_rows AS (total bigint, held bigint, kept bigint, minimums jsonb []);
