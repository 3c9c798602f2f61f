"""The pg-retention command, and the builder of the extension that it calls."""
