"""The times for which a partitioned table has no partition, for doctor."""

from __future__ import annotations

from typing import TypedDict

from ..partitions.facts import LayoutFacts
from ..partitions.layout import range_tables, read_layout
from .findings import ERROR, INFO, WARNING, Finding, finding


class PartitionGaps(TypedDict):
    findings: list[Finding]
    default_partition: int | None
    lacks_partitions: bool


def partition_gaps(table: LayoutFacts, now: int) -> PartitionGaps:
    """The times that no partition takes, and the first default partition if there is one."""
    each = [_gaps_of(ranged, now) for ranged in range_tables(table)]
    return {
        "findings": [found for gaps in each for found in gaps["findings"]],
        "default_partition": next(filter(None, (gaps["default_partition"] for gaps in each)), None),
        "lacks_partitions": any(gaps["lacks_partitions"] for gaps in each),
    }


def _gaps_of(table: LayoutFacts, now: int) -> PartitionGaps:
    layout = read_layout(table)
    key, found = layout.key, []
    otherwise = "go to the default partition" if layout.default else "cannot be inserted"
    missing = layout.missing(now)
    if missing:
        is_urgent = layout.covered_until(now) <= key.at(now) and not layout.default
        problem = (
            f"{len(missing)} of the partitions for now and ahead are missing:"
            f" rows from {key.moment(missing[0].lower)} {otherwise}"
        )
        fix = "CALL retention.create_partitions();"
        found.append(finding(ERROR if is_urgent else WARNING, table["name"], problem, fix))
    present = layout.wanted(now)[0].lower
    for before, after in zip(layout.partitions, layout.partitions[1:]):
        if before.upper < min(after.lower, present) and not layout.grows_by_itself:
            end = key.moment(min(after.lower, present))
            problem = (
                f"there is a gap from {key.moment(before.upper)} to {end}: its rows {otherwise}"
            )
            found.append(finding(INFO, table["name"], problem))
    return {
        "findings": found,
        "default_partition": layout.default,
        "lacks_partitions": bool(missing),
    }
