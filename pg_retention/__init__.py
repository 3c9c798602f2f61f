"""The pg-retention command, and the builder of the extension that it calls.

Programs use `connect` and `attach`, which make every call work in the managed form too.
"""

from typing import TYPE_CHECKING

from pg_retention import builder

if TYPE_CHECKING:
    from pg_retention.managed.connecting import attach, connect

__all__ = ["attach", "connect"]
__version__ = builder.version()


def __getattr__(name: str) -> object:
    # On first use: psycopg is slow to import, and `make` runs the builder without it.
    if name in __all__:
        from pg_retention.managed import connecting

        return getattr(connecting, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
