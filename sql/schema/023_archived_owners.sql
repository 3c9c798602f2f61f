ALTER TABLE retention._archive_table
-- What the table is called, if no longer `name`. After a dump and a restore, nothing else finds it.
ADD COLUMN renamed_to text,
-- The slots in which a NULL has been accepted to mean that a row has no such owner.
ADD COLUMN accepted integer[] NOT NULL DEFAULT '{}',
-- The slot, kind and audit of each column that has been a subject, for when the source drops it.
ADD COLUMN subjects jsonb NOT NULL DEFAULT '[]';
