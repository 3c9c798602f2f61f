"""Quoting, refusals and signals. Nothing here knows of policies."""
