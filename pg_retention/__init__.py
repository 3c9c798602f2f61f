"""The pg-retention command, and the builder of the extension that it calls."""

__version__ = "0.1.0"
