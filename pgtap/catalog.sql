-- Rules that hold for every object of the extension, present and future.
BEGIN;
SELECT plan(11);

CREATE TEMPORARY VIEW routine AS
SELECT
    p.oid,
    p.proname,
    p.pronamespace,
    p.prosecdef,
    p.proconfig,
    p.oid::regprocedure::text AS signature
FROM pg_proc AS p
WHERE p.pronamespace IN ('retention'::regnamespace, 'retention_runner'::regnamespace);

CREATE TEMPORARY VIEW relation AS
SELECT
    c.oid,
    c.relname,
    c.relkind,
    c.relpersistence,
    c.relreplident,
    c.relacl
FROM pg_class AS c
WHERE c.relnamespace = 'retention'::regnamespace AND c.relkind IN ('r', 'p', 'v', 'S');

-- Runners are made on demand, and the rules bind them too.
DO $$ BEGIN PERFORM retention._make_runner(current_user); END $$;

SELECT is_empty(
    $$SELECT signature FROM routine WHERE has_function_privilege('public', oid, 'EXECUTE')$$,
    'nothing is executable by PUBLIC'
);
SELECT is_empty(
    $$SELECT relname FROM relation, aclexplode(relacl) WHERE grantee = 0$$,
    'no table, view or sequence is open to PUBLIC'
);
SELECT is_empty(
    $$SELECT signature FROM routine
      WHERE prosecdef AND NOT 'search_path=pg_catalog, pg_temp' = ANY (coalesce(proconfig, '{}'))$$,
    'every definer pins search_path'
);
SELECT is_empty(
    $$SELECT signature FROM routine
      WHERE prosecdef AND pronamespace = 'retention'::regnamespace
          AND NOT proconfig @> '{standard_conforming_strings=on, quote_all_identifiers=off, array_nulls=on}'$$,
    'every definer pins how its text is read and how names are printed'
);
SELECT is_empty(
    $$SELECT signature FROM routine
      WHERE pronamespace = 'retention'::regnamespace AND proname !~ '^_' AND obj_description(oid, 'pg_proc') IS NULL$$,
    'every public routine has a comment'
);
SELECT is_empty(
    $$SELECT relname FROM relation WHERE relname !~ '^_' AND obj_description(oid, 'pg_class') IS NULL$$,
    'every public view has a comment'
);
SELECT is_empty(
    $$SELECT relname FROM relation WHERE relkind <> 'v' AND relname !~ '^_'$$,
    'every table is private, behind a view'
);
SELECT is_empty(
    $$SELECT relname FROM relation
      WHERE relkind <> 'v' AND relpersistence = 'p' AND relname !~ '_gate$'
          AND relname NOT IN ('_prepared_batch', '_own_statement', '_audit_index', '_shrink', '_last_probe')
          AND relname NOT IN ('_trim', '_stored_answer')
          AND oid NOT IN (SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'pg_retention')$$,
    'pg_dump keeps every logged table and sequence but the gates, statements'' marks and what can be made again'
);
SELECT is_empty(
    $$SELECT relname FROM relation
      WHERE relkind = 'r' AND relpersistence = 'p' AND relreplident <> 'f' AND NOT EXISTS (
          SELECT FROM pg_index WHERE indrelid = relation.oid AND indimmediate
              AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)$$,
    'every table that a publication can take in has a replica identity'
);
SELECT is_empty(
    $$SELECT relname FROM relation
      WHERE relkind = 'S' AND oid IN (SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'pg_retention')
          AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = relation.oid AND deptype = 'i' AND refobjsubid > 0)$$,
    'every dumped sequence is that of an identity column, from which a subscriber can advance it'
);
SELECT is_empty(
    $$SELECT relname, attname FROM relation JOIN pg_attribute ON attrelid = oid AND attnum > 0
      WHERE atttypid = 'oid'::regtype AND oid IN (SELECT retention._dumped_relations()) AND NOT EXISTS (
          SELECT FROM pg_proc WHERE proname IN ('_bind_by_name', '_renumber_names', '_restored_oid')
              AND prosrc ~ ('retention\.' || relname || '\M'))
          -- Their rows say in which database their OIDs are valid.
          AND relname NOT IN ('_archive_table', '_covering_key', '_guard_check')
          -- A copy is found by its name and its comment.
          AND relname <> '_shrink'$$,
    'every table that stores OIDs is bound again after a restore or a cutover'
);

SELECT finish();
ROLLBACK;
