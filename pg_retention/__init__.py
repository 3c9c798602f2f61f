"""The pg-retention command, and the builder of the extension that it calls."""

from pg_retention import builder

__version__ = builder.version()
