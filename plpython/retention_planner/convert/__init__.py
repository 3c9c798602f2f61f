"""Turning a live table into the first partition of a new one, without copying its rows."""
