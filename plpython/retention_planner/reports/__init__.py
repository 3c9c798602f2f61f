"""Read-only questions, answered from the same rules as a purge."""
