"""Running one task on several databases."""
