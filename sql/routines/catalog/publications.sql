-- The publications that carry changes to these tables, by their own names or by an ancestor's of the first.
CREATE OR REPLACE FUNCTION retention._publications(tables oid[])
RETURNS SETOF pg_publication
LANGUAGE sql STABLE
AS $$
    SELECT p.* FROM pg_publication AS p
    WHERE EXISTS (
        SELECT FROM pg_class AS c
        WHERE c.oid = ANY (ARRAY(SELECT pg_partition_ancestors(tables[1])::oid) || tables) AND c.relpersistence = 'p'
            AND (p.puballtables
                OR (p.oid, c.oid) IN (SELECT prpubid, prrelid FROM pg_publication_rel)
                OR (p.oid, c.relnamespace) IN (SELECT pnpubid, pnnspid FROM pg_publication_namespace)))
$$;

-- The names of those that carry deletes from a table or its partitions.
CREATE OR REPLACE FUNCTION retention._publications_of(relation oid)
RETURNS text
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (
        SELECT string_agg(quote_ident(p.pubname), ', ' ORDER BY p.pubname)
        FROM retention._publications(retention._partition_tree(relation)) AS p WHERE p.pubdelete);
END
$$;
