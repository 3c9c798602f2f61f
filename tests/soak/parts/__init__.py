"""Further workloads of the soak. Each module here defines a `PART`, and is found by itself."""

import importlib
import pkgutil
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Part:
    # SQL that runs after schema.sql, in the same database.
    schema: str = ""
    # Subclasses of Actor, one for each session.
    actors: tuple = ()
    # The roles (an actor's class name, in lower case) that faults are aimed at too.
    victims: tuple = ()
    # Called with a connection once the actors have stopped, before the last purge.
    settle: object = None
    # A query for what the audit must show in the part's tables: target, action, subject id, rows.
    gone: str = ""
    # What went wrong, with a query that lists the cases.
    violations: dict = field(default_factory=dict)
    # A name, with a query for one number.
    counts: dict = field(default_factory=dict)


def load():
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return [importlib.import_module(f"{__name__}.{name}").PART for name in names]
