-- The planner's modules, which retention._python loads. The builder writes two functions here for each of the
-- planner's folders, so that a connection reads only the folders that it uses: one has bytecode, for a server
-- with the same Python as the builder's, and the other has source.

-- #include modules
