"""The checks on what users declare."""
