"""Names for new partitions. Nothing is ever read back from a name."""

from __future__ import annotations

import hashlib
import itertools

# PostgreSQL cuts a longer name short without an error.
MAX_BYTES = 63


def _fitted(stem: str, suffix: str) -> str:
    if len((stem + suffix).encode()) <= MAX_BYTES:
        return stem + suffix
    # The digest keeps apart parents that differ only in the part that is cut.
    suffix = f"_{hashlib.sha256(stem.encode()).hexdigest()[:6]}{suffix}"
    return stem.encode()[: MAX_BYTES - len(suffix)].decode(errors="ignore") + suffix


def claim_name(parent: str, label: str, taken: set[str]) -> str:
    """Return a name that is not taken, and take it."""
    suffixes = itertools.chain([f"_p{label}"], (f"_p{label}_v{n}" for n in itertools.count(2)))
    name = next(name for name in (_fitted(parent, s) for s in suffixes) if name not in taken)
    taken.add(name)
    return name
