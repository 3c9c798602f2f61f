-- A publication FOR ALL TABLES takes in our tables, and PostgreSQL then refuses UPDATE and DELETE on
-- one that has no replica identity. These four are small and have no primary key.
ALTER TABLE retention._link REPLICA IDENTITY FULL;
ALTER TABLE retention._renamed REPLICA IDENTITY FULL;
ALTER TABLE retention._pause REPLICA IDENTITY FULL;
ALTER TABLE retention._own_statement REPLICA IDENTITY FULL;
