"""The statements that change rows, and the cursor that walks a table in batches."""
