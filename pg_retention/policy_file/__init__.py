"""Policies as a TOML file: reading it, applying it, and printing the database's as one."""
